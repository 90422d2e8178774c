"""Every use of a private API of PyFlink, Beam or the JDK.

`tests/jobs/flink/test_compat.py` has a test for each, which fails when the internal changes.
"""

import json
import logging
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Any

import grpc
import pyflink
from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.runners.worker import sdk_worker
from apache_beam.runners.worker.log_handler import FnApiLogRecordHandler
from py4j.protocol import Py4JJavaError
from pyflink.common import Configuration, Types, WatermarkStrategy
from pyflink.common.typeinfo import TypeInformation
from pyflink.datastream import DataStream, KeyedStream, OutputTag, StreamExecutionEnvironment
from pyflink.fn_execution.beam.beam_worker_pool_service import BeamFnLoopbackWorkerPoolServicer
from pyflink.java_gateway import get_gateway
from pyflink.util.exceptions import JavaException
from pyflink.util.java_utils import get_field, get_field_value, get_j_env_configuration

_WORKER_POOL = BeamFnLoopbackWorkerPoolServicer()
_REST_ADDRESS_TIMEOUT = 60  # seconds
_ORIGINAL_VARIABLES: dict[str, str | None] = {}

# The process, its JVM and the execution environment


def override_environment(variables: Mapping[str, str]) -> None:
    """Set environment variables until the enclosing `preserve_process_state` ends."""
    for name, value in variables.items():
        if (original := os.environ.get(name)) != value:
            _ORIGINAL_VARIABLES.setdefault(name, original)
            os.environ[name] = value


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """A worker thread overwrites environment variables, and the root logger's handlers."""
    root_logger = logging.getLogger()
    handlers = [*root_logger.handlers]
    try:
        yield
    finally:
        if any(isinstance(handler, FnApiLogRecordHandler) for handler in root_logger.handlers):
            root_logger.handlers = handlers
        while _ORIGINAL_VARIABLES:
            name, original = _ORIGINAL_VARIABLES.popitem()
            if original is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = original


def start_jvm(arguments: str, log4j_properties: str) -> None:
    """Start the JVM that builds the job, unless it is running. The user's variables prevail."""
    defaults = {"JVM_ARGS": arguments, "LOG4J_PROPERTIES": log4j_properties}
    override_environment({name: os.environ.get(name, value) for name, value in defaults.items()})
    # An embedded cluster starts each worker with this directory's pyflink-udf-runner.sh.
    override_environment({"PYFLINK_UDF_RUNNER_DIR": str(Path(__file__).parent)})
    get_gateway()


def create_environment(
    settings: Mapping[str, str], *, is_remote: bool
) -> StreamExecutionEnvironment:
    configuration = Configuration()
    for key, value in settings.items():
        configuration.set_string(key, value)
    # PyFlink would otherwise start its own worker server, on every network interface.
    override_environment({"_python_worker_execution_mode": "process"})
    if not is_remote:
        return StreamExecutionEnvironment.get_execution_environment(configuration)
    # `get_execution_environment` would turn a remote target into a local one.
    package = get_gateway().jvm.org.apache.flink.streaming.api.environment
    env = StreamExecutionEnvironment(
        package.StreamExecutionEnvironment(configuration._j_configuration)
    )
    jars = Path(pyflink.__path__[0], "opt").glob("flink-python-*.jar")
    env.add_jars(*[jar.as_uri() for jar in jars])
    return env


def get_configured_rest_address(env: StreamExecutionEnvironment) -> str:
    settings = get_j_env_configuration(env._j_stream_execution_environment).toMap()
    host = settings.get("rest.address") or settings.get("jobmanager.rpc.address")
    return f"{host}:{settings.get('rest.port') or 8081}"


# The stream graph. Each public equivalent would add a Python operator.


def key_by_first_field(stream: DataStream, value_type: TypeInformation) -> KeyedStream:
    """Key rows of (int, value). The next function gets the value alone."""
    key_type = Types.ROW([Types.INT()]).get_java_type_info()
    keyed = stream._j_data_stream.keyBy(get_gateway().jvm.KeyByKeySelector(), key_type)
    return KeyedStream(keyed, value_type, stream)


def get_side_output(stream: DataStream, tag: OutputTag) -> DataStream:
    """The operator that `DataStream.get_side_output` adds is parallel, so reorders elements."""
    return DataStream(stream._j_data_stream.getSideOutput(tag.get_java_output_tag()))


def assign_timestamps(stream: DataStream, value_type: TypeInformation, name: str) -> DataStream:
    """Turn (value, timestamp) pairs into values with that event time, at parallelism 1."""
    package = get_gateway().jvm.org.apache.flink.streaming.api.functions.python.eventtime
    strategy = WatermarkStrategy.for_monotonous_timestamps()._j_watermark_strategy
    timestamped = stream._j_data_stream.assignTimestampsAndWatermarks(
        strategy.withTimestampAssigner(package.CustomTimestampAssigner())
    )
    timestamped.name(f"stamp {name}").uid(f"stamp-{name}").setParallelism(1)
    values = timestamped.map(package.RemoveTimestampMapFunction(), value_type.get_java_type_info())
    return DataStream(values).name(name).uid(name).set_parallelism(1)


def assign_table_uids(stream: DataStream, name: str, source_uid: str | None = None) -> None:
    """Give a table's operators the uids NAME, NAME-1 and so on, from the source onwards.

    Their default uids come from a counter, on which a savepoint could not rely.
    """
    transformations = [stream._j_data_stream.getTransformation()]
    while inputs := list(transformations[-1].getInputs()):
        transformations.append(inputs[0])
    for index, transformation in enumerate(reversed(transformations)):
        transformation.setUid(f"{name}-{index}" if index else source_uid or name)


def pool_transactional_ids(kafka_sink_builder: Any) -> None:
    """By default each checkpoint takes a new id, which the broker remembers for a week."""
    strategies = get_gateway().jvm.org.apache.flink.connector.kafka.sink.TransactionNamingStrategy
    kafka_sink_builder._j_builder.setTransactionNamingStrategy(strategies.POOLING)


def generate_stream_graph(
    env: StreamExecutionEnvironment, job_name: str, settings_by_uid: Mapping[str, Mapping[str, str]]
) -> Any:
    """Return the Java stream graph, in which some Python operators have their own settings."""
    graph = env._generate_stream_graph(True, job_name)
    # Generating the graph gives every Python operator the job's settings, so this comes after.
    for node in graph.getStreamNodes().toArray():
        if settings := settings_by_uid.get(node.getTransformationUID()):
            operator = node.getOperator()
            configuration = operator.getConfiguration().clone()
            for key, value in settings.items():
                configuration.setString(key, value)
            get_field(operator.getClass(), "config").set(operator, configuration)
    return graph


def execute_graph(env: StreamExecutionEnvironment, graph: Any) -> Any:
    """Return the Java job client."""
    return env._j_stream_execution_environment.executeAsync(graph)


def get_job_id(client: Any) -> str:
    return str(client.getJobID().toString())


# The embedded cluster


class JobResult:
    """The future of an embedded job. Neither method blocks."""

    def __init__(self, client: Any) -> None:
        self._future = client.getJobExecutionResult()

    def is_done(self) -> bool:
        return bool(self._future.isDone())

    def get_stack_trace(self) -> str | None:
        try:
            self._future.getNow(None)
        except (Py4JJavaError, JavaException) as error:
            return str(error)
        return None


def get_embedded_rest_address(client: Any) -> str:
    future = get_field_value(client, "miniCluster").getRestAddress()
    seconds = get_gateway().jvm.java.util.concurrent.TimeUnit.SECONDS
    return str(future.get(_REST_ADDRESS_TIMEOUT, seconds).getAuthority())


@contextmanager
def host_embedded_cluster(storage_uris: Iterable[str]) -> Iterator[dict[str, str]]:
    """Prepare this process and its JVM to run a cluster. Yield the settings that the job needs.

    The Python workers are threads of this process, where the kernels are already loaded.
    """
    jvm = get_gateway().jvm
    # Beam's servers take no bind address, so redefine the JVM's wildcard address as loopback.
    inet_address = jvm.java.net.InetAddress
    implementation = get_field(inet_address._java_lang_class, "impl").get(None)
    wildcard = get_field(implementation.getClass(), "anyLocalAddress")
    wildcard.set(implementation, inet_address.getLoopbackAddress())
    # Flink would move RocksDB's logs beside this file, under names too long for some restores.
    jvm.java.lang.System.clearProperty("log.file")
    for uri in storage_uris:
        jvm.org.apache.flink.core.fs.Path(uri).getFileSystem()  # raises for an unknown scheme
    # Beam logs a worker's traceback and sends it to Java. It would also print it, even for a worker
    # that is interrupted because its job has been canceled.
    vars(sdk_worker)["print"] = lambda *values, **options: None
    if not isinstance(threading.excepthook, _IgnoreDisconnects):
        threading.excepthook = _IgnoreDisconnects(threading.excepthook)
    with _WorkerServer(("127.0.0.1", 0), _WorkerHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield {"python.loopback-server.address": f"127.0.0.1:{server.server_address[1]}"}
        finally:
            server.shutdown()


class _WorkerServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024  # all workers connect at once


class _WorkerHandler(StreamRequestHandler):
    """Runs the worker that a `worker_stub` requests, and responds with its error, if any."""

    timeout = 60  # seconds, for reading the request

    def handle(self) -> None:
        options, environment = json.loads(self.rfile.readline())
        # The pool sets these too, but never restores them.
        override_environment(environment)
        request = beam_fn_api_pb2.StartWorkerRequest(
            worker_id=options["id"],
            provision_endpoint={"url": options["provision_endpoint"]},
            params=environment,
        )
        response = _WORKER_POOL.StartWorker(request, None)
        with suppress(ConnectionError):  # Java kills the stub when its task ends
            self.wfile.write(response.error.encode())


class _IgnoreDisconnects:
    """Java disconnects from its workers when a job ends, and reports real failures itself."""

    def __init__(self, excepthook: Any) -> None:
        self._excepthook = excepthook

    def __call__(self, failure: Any) -> None:
        if not isinstance(failure.exc_value, grpc.RpcError):
            self._excepthook(failure)
