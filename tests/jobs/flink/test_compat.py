"""Each private API that `compat` relies on, against the installed PyFlink, Beam and JDK."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from pyflink.common import Row, Types, WatermarkStrategy
from pyflink.datastream import KeyedProcessFunction, OutputTag, ProcessFunction
from pyflink.datastream.connectors.number_seq import NumberSequenceSource
from pyflink.java_gateway import get_gateway
from pyflink.table import StreamTableEnvironment

from driftgrid.jobs.flink import compat
from driftgrid.jobs.flink.rest_client import send_request
from tests.services.processes import wait_until

pytestmark = pytest.mark.flink
CONFIGURATION_DIRECTORY = Path(__file__).parents[3] / "flink-conf"
BUNDLE_SIZE = "python.fn-execution.bundle.size"
SETTINGS = {
    "parallelism.default": "1",
    "python.executable": sys.executable,
    "rest.bind-port": "0",
    "rest.address": "127.0.0.1",
    "rest.bind-address": "127.0.0.1",
}


def get_keyed_type():
    return Types.ROW([Types.INT(), Types.LONG()])


def create_tag():
    return OutputTag("pairs", Types.TUPLE([get_keyed_type(), Types.LONG()]))


class EmitPairs(ProcessFunction):
    def process_element(self, value, ctx):
        yield create_tag(), (Row(value % 2, value), 100 + value)


class RecordElements(KeyedProcessFunction):
    """Records what a worker sees, and then fails the job."""

    def __init__(self, path):
        self._path, self._elements = path, []

    def process_element(self, value, ctx):
        self._elements.append([ctx.get_current_key(), value, ctx.timestamp()])
        if len(self._elements) < 3:
            return
        children = psutil.Process().children(recursive=True)
        observations = {
            "elements": self._elements,
            "pid": os.getpid(),
            "commands": [" ".join(child.cmdline()) for child in children],
            "root_handlers": [type(handler).__name__ for handler in logging.getLogger().handlers],
        }
        self._path.write_text(json.dumps(observations))
        raise OSError("expected failure")
        yield


def add_operators(env, path):
    strategy = WatermarkStrategy.no_watermarks()
    numbers = env.from_source(NumberSequenceSource(1, 3), strategy, "numbers", Types.LONG())
    emitter = numbers.uid("numbers").process(EmitPairs(), Types.LONG()).uid("emit")
    pairs = compat.get_side_output(emitter, create_tag())
    rows = compat.assign_timestamps(pairs, get_keyed_type(), "rows")
    keyed = compat.key_by_first_field(rows, Types.LONG())
    keyed.process(RecordElements(path), Types.LONG()).uid("record")


def get_nodes_by_uid(graph):
    return {node.getTransformationUID(): node for node in graph.getStreamNodes().toArray()}


@pytest.fixture(scope="module", autouse=True)
def _start_jvm(tmp_path_factory):
    with compat.preserve_process_state():
        log_path = tmp_path_factory.mktemp("log") / "flink.log"
        compat.override_environment({"DRIFTGRID_LOG": str(log_path)})
        log4j_properties = str(CONFIGURATION_DIRECTORY / "log4j-embedded.properties")
        compat.start_jvm("-XX:+UseSerialGC -XX:TieredStopAtLevel=1", log4j_properties)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """What one small job on an embedded cluster showed."""
    path, environment = tmp_path_factory.mktemp("compat") / "seen.json", dict(os.environ)
    handlers = [*logging.getLogger().handlers]
    get_gateway().jvm.java.lang.System.setProperty("log.file", "flink.log")
    with compat.preserve_process_state(), compat.host_embedded_cluster([]) as settings:
        env = compat.create_environment(SETTINGS | settings, is_remote=False)
        add_operators(env, path)
        client = compat.execute_graph(env, compat.generate_stream_graph(env, "compat", {}))
        jobs = send_request(compat.get_embedded_rest_address(client), "jobs")["jobs"]
        result = compat.JobResult(client)
        wait_until(result.is_done, "the job")
    return SimpleNamespace(
        **json.loads(path.read_text()),
        id=compat.get_job_id(client),
        listed_ids=[listed["id"] for listed in jobs],
        stack_trace=result.get_stack_trace(),
        is_state_preserved=(dict(os.environ), logging.getLogger().handlers)
        == (environment, handlers),
    )


def test_jvm_takes_its_arguments_from_the_environment():
    runtime = get_gateway().jvm.java.lang.management.ManagementFactory.getRuntimeMXBean()
    arguments = " ".join(runtime.getInputArguments())
    assert "-XX:+UseSerialGC" in arguments
    assert "log4j-embedded.properties" in arguments


def test_side_output_timestamps_and_keys_reach_the_function(job):
    assert job.elements == [[1, 1, 101], [0, 2, 102], [1, 3, 103]]


def test_stream_helpers_add_no_python_operator(tmp_path):
    env = compat.create_environment(SETTINGS, is_remote=False)
    add_operators(env, tmp_path)
    nodes = get_nodes_by_uid(compat.generate_stream_graph(env, "compat", {}))
    assert nodes.keys() == {"numbers", "emit", "stamp-rows", "rows", "record"}


def test_operator_gets_its_own_settings(tmp_path):
    env = compat.create_environment(SETTINGS | {BUNDLE_SIZE: "7"}, is_remote=False)
    add_operators(env, tmp_path)
    graph = compat.generate_stream_graph(env, "compat", {"record": {BUNDLE_SIZE: "1"}})
    nodes = get_nodes_by_uid(graph)
    settings = [nodes[uid].getOperator().getConfiguration().toMap() for uid in ("emit", "record")]
    assert [configuration[BUNDLE_SIZE] for configuration in settings] == ["7", "1"]


def test_table_operators_get_uids_from_the_source_onwards():
    env = compat.create_environment(SETTINGS, is_remote=False)
    table_env = StreamTableEnvironment.create(env)
    table_env.execute_sql("CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'datagen')")
    stream = table_env.to_append_stream(
        table_env.sql_query("SELECT 0, n FROM numbers"), get_keyed_type()
    )
    compat.assign_table_uids(stream, "table")
    stream.print()
    nodes = get_nodes_by_uid(compat.generate_stream_graph(env, "compat", {}))
    assert nodes.keys() - {None} == {"table", "table-1", "table-2"}
    assert nodes["table"].getOperatorName().startswith("Source")


def test_remote_environment_keeps_its_target_and_ships_the_python_jar():
    settings = {"execution.target": "remote", "rest.address": "127.0.0.1", "rest.port": "1"}
    env = compat.create_environment(settings, is_remote=True)
    configuration = env._j_stream_execution_environment.getConfiguration().toMap()
    assert configuration["execution.target"] == "remote"
    assert "flink-python-" in configuration["pipeline.jars"]
    assert compat.get_configured_rest_address(env) == "127.0.0.1:1"


def test_embedded_rest_api_lists_the_job(job):
    assert job.listed_ids == [job.id]


def test_job_result_has_the_python_exception(job):
    assert "OSError: expected failure" in job.stack_trace


def test_workers_are_threads_behind_the_stub(job):
    assert job.pid == os.getpid()
    assert any("worker_stub.py" in command for command in job.commands)


def test_pyflink_starts_no_worker_server_of_its_own(job):
    sockets = psutil.Process().net_connections("tcp")
    addresses = {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}
    assert addresses <= {"127.0.0.1"}


def test_wildcard_address_is_loopback(job):
    socket = get_gateway().jvm.java.net.ServerSocket(0)
    try:
        assert socket.getInetAddress().isLoopbackAddress()
    finally:
        socket.close()


def test_log_file_property_is_cleared(job):
    assert get_gateway().jvm.java.lang.System.getProperty("log.file") is None


def test_process_state_is_restored_after_workers_change_it(job):
    assert job.root_handlers == ["FnApiLogRecordHandler"]
    assert job.is_state_preserved


def test_variables_that_the_program_sets_meanwhile_are_kept(monkeypatch):
    with compat.preserve_process_state():
        monkeypatch.setenv("SET_BY_PROGRAM", "1")
        compat.override_environment({"SET_BY_WORKER": "1"})
    assert (os.environ.get("SET_BY_PROGRAM"), os.environ.get("SET_BY_WORKER")) == ("1", None)


def test_unknown_storage_scheme_is_rejected():
    with pytest.raises(Exception, match="UnsupportedFileSystemSchemeException"):
        compat.host_embedded_cluster(["nosuch://bucket"]).__enter__()


def test_numba_imports_after_a_worker_replaces_print():
    program = """
import builtins
from pyflink.fn_execution.beam.beam_sdk_worker_main import CustomPrint
builtins.print = CustomPrint(print).print
import driftgrid.operators, numba
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_beam_prints_a_worker_traceback_through_a_global_of_its_module():
    assert "print" in compat.sdk_worker.SdkHarness._execute.__code__.co_names
