"""The keys, types, side outputs and state descriptors that the operators share.

Every element and state value is a serialized `Record`, so Flink sees only bytes. Types are built on
demand, since one that Java has seen can no longer be sent to a worker.

Event time is the triggers' sequence number: a watermark of n means that trigger n, and all the
aggregates that it covers, have been sent.

PyFlink omits from a checkpoint the timers that were registered in the preceding bundle. So state,
never a timer alone, determines what is due, and after a restore the coordinator makes every key
register its timers again.
"""

from pyflink.common import Types
from pyflink.common.typeinfo import TypeInformation
from pyflink.datastream import OutputTag
from pyflink.datastream.state import ListStateDescriptor, MapStateDescriptor, ValueStateDescriptor

# The only key of the coordinator, the file monitor and the gather.
SINGLETON_KEY = 0
# The key of the messages that the shards forward to the gather without deserializing them.
CONTROL_KEY = -1
# An element that carries only a timestamp.
EMPTY_MESSAGE = b""
# A timestamp before every trigger, which does not advance the watermark.
BEFORE_FIRST_TRIGGER = -1
# The watermark that ends a bounded input, and the only one that reaches the coordinator.
END_OF_INPUT = 2**63 - 1
JOURNAL_OUTPUT = "journal"


def get_bytes_type() -> TypeInformation:
    return Types.PRIMITIVE_ARRAY(Types.BYTE())


def get_keyed_type() -> TypeInformation:
    return Types.ROW([Types.INT(), get_bytes_type()])


def get_timestamped_type(value_type: TypeInformation) -> TypeInformation:
    return Types.TUPLE([value_type, Types.LONG()])


def create_triggers_tag() -> OutputTag:
    return OutputTag("triggers", get_timestamped_type(get_bytes_type()))


def create_journal_tag() -> OutputTag:
    return OutputTag(JOURNAL_OUTPUT, Types.STRING())


def get_message_type() -> TypeInformation:
    """A Kafka message's key and value."""
    return Types.ROW([get_bytes_type(), get_bytes_type()])


def create_messages_tag(table: str) -> OutputTag:
    return OutputTag(table, get_timestamped_type(get_message_type()))


def describe_value_state(name: str) -> ValueStateDescriptor:
    return ValueStateDescriptor(name, get_bytes_type())


def describe_list_state(name: str) -> ListStateDescriptor:
    return ListStateDescriptor(name, get_bytes_type())


def describe_map_state(name: str) -> MapStateDescriptor:
    return MapStateDescriptor(name, Types.LONG(), get_bytes_type())


def describe_triggers_state() -> MapStateDescriptor:
    """The broadcast state: each trigger by its sequence number."""
    return describe_map_state("triggers")
