"""A fake Flink runtime for one operator: keyed state, timers and metrics, without a JVM."""

import copy
import pickle
from collections import defaultdict
from types import SimpleNamespace

from pyflink.datastream import OutputTag, TimeDomain


class KeyedState:
    """A value, list or map state that follows the harness's current key."""

    def __init__(self, harness, name):
        self._harness, self._values = harness, harness.state[name]

    def value(self):
        return self._values.get(self._harness.key)

    def update(self, value):
        self._values[self._harness.key] = value

    def clear(self):
        self._values.pop(self._harness.key, None)


class ListState(KeyedState):
    def add(self, value):
        self.update([*self.get(), value])

    def get(self):
        return self.value() or []


class MapState(KeyedState):
    def put(self, key, value):
        self.update({**(self.value() or {}), key: value})

    def get(self, key):
        return (self.value() or {}).get(key)

    def keys(self):
        return [*(self.value() or {})]

    def remove(self, key):
        del self.value()[key]
        if not self.value():
            self.clear()


class OperatorHarness:
    """Serves as the function's runtime context, metric group, timer service and `ctx`."""

    def __init__(self, function, state=None):
        self.state = defaultdict(dict, copy.deepcopy(state or {}))
        self.gauges, self.counters = {}, defaultdict(int)
        self.event_timers, self.processing_timers = set(), set()
        self.side_outputs = defaultdict(list)
        self.key, self.watermark = None, -(2**63)
        self._pickled_function = pickle.dumps(function)
        self.function = pickle.loads(self._pickled_function)  # as Flink ships it to a worker
        self.function.open(self)

    def restart(self):
        """A new instance with this one's state, and none of its timers."""
        self.function.close()
        return OperatorHarness(pickle.loads(self._pickled_function), self.state)

    def process_element(self, value, key=0, timestamp=None):
        self.key, self._timestamp = key, timestamp
        return self._collect_outputs(self.function.process_element(value, self))

    def process_broadcast_element(self, value, timestamp):
        self._timestamp = timestamp
        self.function.process_broadcast_element(value, self)

    def advance_watermark(self, watermark):
        self.watermark, self._time_domain, outputs = watermark, TimeDomain.EVENT_TIME, []
        while self.event_timers and (timer := min(self.event_timers))[0] <= watermark:
            self.event_timers.remove(timer)
            timestamp, self.key = timer
            outputs += self._collect_outputs(self.function.on_timer(timestamp, self))
        return outputs

    def fire_processing_timer(self):
        timer, self._time_domain = min(self.processing_timers), TimeDomain.PROCESSING_TIME
        self.processing_timers.remove(timer)
        timestamp, self.key = timer
        return self._collect_outputs(self.function.on_timer(timestamp, self))

    def read_metrics(self):
        return {name: gauge() for name, gauge in self.gauges.items()} | self.counters

    def _collect_outputs(self, results):
        outputs = []
        for result in results:
            if isinstance(result, tuple) and isinstance(result[0], OutputTag):
                self.side_outputs[result[0].tag_id].append(result[1])
            else:
                outputs.append(result)
        return outputs

    # Flink's interfaces

    def get_state(self, descriptor):
        return KeyedState(self, descriptor.name)

    def get_list_state(self, descriptor):
        return ListState(self, descriptor.name)

    def get_map_state(self, descriptor):
        return MapState(self, descriptor.name)

    def get_broadcast_state(self, descriptor):
        return MapState(SimpleNamespace(state=self.state, key="broadcast"), descriptor.name)

    def get_metrics_group(self):
        return self

    def add_group(self, name, value=None):
        return self

    def gauge(self, name, get_value):
        self.gauges[name] = get_value

    def counter(self, name):
        def increment_counter(count):
            self.counters[name] += count

        return SimpleNamespace(inc=increment_counter)

    def timer_service(self):
        return self

    def register_event_time_timer(self, timestamp):
        self.event_timers.add((timestamp, self.key))

    def register_processing_time_timer(self, timestamp):
        self.processing_timers.add((timestamp, self.key))

    def get_current_key(self):
        return self.key

    def current_watermark(self):
        return self.watermark

    def timestamp(self):
        return self._timestamp

    def time_domain(self):
        return self._time_domain
