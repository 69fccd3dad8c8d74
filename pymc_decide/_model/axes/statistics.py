"""Statistics of the data inside a graph, such as the mean in ``x - x.mean()``.

The coefficients were fitted with those values, so new data must not change them.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

from pymc_decide._compat.graphs import IfElse
from pymc_decide._display.messages import listed
from pymc_decide._model.axes.inference import Axes, Axis
from pymc_decide._model.evaluate.constants import is_array
from pymc_decide.errors import UnsupportedModelError


@dataclass
class Statistics:
    """Variables that keep their fitted values, and lengths that do so where a node uses them."""

    variables: set[Variable] = field(default_factory=set)
    lengths: set[tuple[Apply, Variable]] = field(default_factory=set)


def find_statistics(
    axes: Axes, reindexed: Collection[Axis], changed: Collection[Variable]
) -> Statistics:
    """Find what sums up an axis of changing data and then flows back into that axis."""
    statistics = Statistics()
    sources: dict[Variable, set[Axis]] = defaultdict(set)
    for variable in filter(is_array, axes.variables):
        sources[variable] = {a for a in axes.of(variable) if variable in changed or a in reindexed}
    for node in axes.nodes:
        inherited, first = set().union(*(sources[item] for item in node.inputs)), node.outputs[0]
        if (counted := axes.counted(first)) is not None:
            # The length of a selection, such as `x[x > 0]`, is a statistic of the values.
            sources[first] = inherited if any(a.length is None for a in counted) else set()
            continue
        if isinstance(node.op, Elemwise | IfElse) and first.type.dtype.startswith("float"):
            for axis, length in axes.counts_used(node):
                if axis in reindexed and first in axis.upstream:
                    statistics.lengths.add((node, length))
        for output in node.outputs:
            if output in axes.random:
                continue
            own = axes.of(output)
            summed = [
                axis
                for axis in inherited.difference(own)
                if output in axis.upstream and _sums_up(own, axis, reindexed)
            ]
            if not summed:
                sources[output] = inherited
            elif any(axis.is_row or axis in reindexed for axis in summed):
                statistics.variables.add(output)
            else:
                names = [item.name for item in ancestors([output]) if item in changed]
                raise UnsupportedModelError(
                    f"The model rescales {listed(names)} by a statistic across {summed[0].name!r}, "
                    "which could be meant to keep its fitted value or to follow the new data. "
                    "Do that step before the values go into `pm.Data`."
                )
    return statistics


def _sums_up(remaining: list[Axis], axis: Axis, reindexed: Collection[Axis]) -> bool:
    """Whether what is left once ``axis`` is gone is a statistic, and not a value for each row."""
    new_rows = axis.is_row and axis in reindexed
    return all(other.length is not None and (new_rows or not other.is_row) for other in remaining)
