"""Each pass alone, on the result of those before it. Values are checked by the random programs."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tape
from tape.compiler.codegen.c import sources
from tape.compiler.ir.index_maps import dot, index_map
from tape.compiler.ir.nodes import strides_of
from tape.compiler.passes import arena
from tape.compiler.passes.chunking import chunk
from tape.compiler.passes.dead_code import remove_dead_nodes
from tape.compiler.passes.grouping import group
from tape.compiler.passes.inlining import inline
from tape.compiler.passes.kernels import make_steps
from tape.compiler.passes.lowering import lower
from tape.compiler.passes.pipeline import schedule
from tape.compiler.passes.tiling import TiledLoop, make_tiled_loops
from tape.compiler.trace import layouts
from tape.compiler.trace.arguments import Arguments
from tape.compiler.trace.capture import capture

SMALL, LARGE = np.ones(50), np.ones((400, 300))


def graph_of(f, *args):
    return capture(f, Arguments(args, {})).graph


def flow_of(f, *args):
    return remove_dead_nodes(lower(graph_of(f, *args)))


def groups_of(f, *args):
    flow = flow_of(f, *args)
    return group(flow, inline(flow))


def steps_of(f, *args):
    flow = flow_of(f, *args)
    inlined = inline(flow)
    return make_steps(chunk(group(flow, inlined)), inlined, flow.outputs), flow.outputs


def ops(nodes):
    return [node.op for node in nodes]


ITEMS = st.sampled_from(
    [0, -1, None, *[slice(*s) for s in [(None,), (1, None), (3, 1), (None, None, -2)]]]
)


class TestLayouts:
    @given(st.lists(ITEMS, max_size=3), st.booleans())
    def test_an_index_lands_where_numpys_does(self, items, ellipsis):
        array = np.arange(60.0).reshape(3, 4, 5).copy("F")
        key = (..., *items) if ellipsis else tuple(items)
        (_, offset, seen), _ = layouts.index((0, 0, layouts.dense_like(array)), key)
        found = np.ndarray(seen.shape, float, array.T, offset, seen.strides)
        np.testing.assert_array_equal(found, array[key], strict=True)


class TestTracing:
    def test_every_call_has_its_shape_and_views_are_no_calls(self):
        graph = graph_of(lambda x: (x[:, None] * x[:8]).sum(), SMALL)
        assert [graph.buffers[call.results[0]].shape for call in graph.calls] == [(50, 8), ()]

    def test_dead_calls_go_and_checks_stay(self):
        def f(x):
            np.exp(x), np.linalg.cholesky(np.diag(x))
            return -x

        names = [call.name for call in graph_of(f, SMALL).calls]
        assert "cholesky" in names
        assert "exp" not in names


class TestLowering:
    def test_equal_nodes_are_merged_and_identities_dropped(self):
        assert ops(flow_of(lambda x: np.sin(x * 1) + np.sin(x.copy()), SMALL).nodes) == [
            "sin",
            "add",
        ]

    def test_what_would_change_a_nan_or_a_zero_is_kept(self):
        assert ops(flow_of(lambda x: (x * 0 + 0) / 3, SMALL).nodes) == ["multiply", "add", "divide"]

    def test_a_broadcast_is_computed_before_it_is_spread(self):
        flow = flow_of(lambda x: np.exp(np.broadcast_to(x[0], x.shape)) + x, LARGE)
        assert [(node.op, node.domain) for node in flow.nodes] == [
            ("exp", (300,)),
            ("add", (400, 300)),
        ]

    def test_elements_that_are_written_and_read_never_touch_memory(self):
        def f(x):
            y = x * 1
            for i in range(1, 4):
                y[i] = y[i - 1] * x[i]
            return y[3]

        assert ops(flow_of(f, SMALL).nodes) == ["multiply"] * 3

    def test_a_write_to_a_small_part_is_in_place_and_to_most_is_elementwise(self):
        def f(x, key):
            y = np.sin(x)
            y[key] = 0
            y[key] += x[key]
            return y

        assert ops(flow_of(f, SMALL, slice(9)).nodes).count("store") == 2
        assert "store" not in ops(flow_of(f, SMALL, slice(1, -1)).nodes)

    def test_a_recomputation_is_not_merged_with_the_first_run(self):
        f = tape.value_and_grad(tape.recompute(lambda x: np.exp(x).sum()))
        assert ops(flow_of(f, SMALL).nodes).count("exp") == 2


class TestIndexMaps:
    @pytest.mark.parametrize("view", [np.s_[1:, ::-2], np.s_[2, :, 1:3], np.s_[::-1]])
    def test_an_index_map_gives_the_index_of_each_element(self, view):
        array = np.arange(60).reshape(3, 4, 5)
        part = array[view].T
        mapping = index_map(
            array.shape, part.shape, int(part.flat[0]), tuple(s // 8 for s in part.strides)
        )
        offset, strides = mapping.through(0, strides_of(array.shape))
        for index in np.ndindex(part.shape):
            assert offset + dot(index, strides) == part[index]
            at = [
                o + dot(index, column)
                for o, *column in zip(mapping.origin, *mapping.steps, strict=True)
            ]
            assert array[tuple(at)] == part[index]

    def test_joined_axes_have_none(self):
        assert index_map((3, 4), (12,), 0, (1,)) is None
        assert index_map((12,), (3, 4), 0, (4, 1)) is not None


class TestInlining:
    def stored(self, f, x):
        flow = flow_of(f, x)
        inlined = inline(flow)
        return ops(node for node in flow.nodes if node not in inlined)

    def test_cheap_work_is_repeated_and_costly_work_is_not(self):
        assert self.stored(lambda x: np.diff(x * x), LARGE) == ["subtract"]
        assert self.stored(lambda x: np.diff(np.exp(x)), LARGE) == ["exp", "subtract"]

    def test_a_read_does_not_move_past_a_write(self):
        def f(x):
            y = np.zeros_like(x)
            y[:9] = x[:9]
            before = -y
            y[:9] = 0
            return before * y

        assert self.stored(f, SMALL)[-3:] == ["negative", "store", "multiply"]


class TestGrouping:
    def test_reductions_of_one_array_share_a_loop_and_their_users_wait(self):
        groups = groups_of(lambda x: (x - x.sum(1, keepdims=True), x.max(0)), LARGE)
        assert [ops(g.nodes) for g in groups] == [["add"], ["subtract", "maximum"]]


class TestChunking:
    @pytest.mark.parametrize("start", [0.5, SMALL], ids=["scalars", "vectors"])
    def test_a_longer_loop_needs_no_more_kernels(self, start):
        def kernels(n):
            def f(x, a):
                for i in iter(range(n)):  # an iterator keeps the loop unrolled
                    x = np.tanh(a * x + i) * x
                return np.sum(x)

            steps, _ = steps_of(tape.grad(f, (0, 1)), start, start)
            return len({step.kernel for step in steps}), len(steps)

        (few, short), (same, long) = kernels(300), kernels(900)
        assert same <= few + 2 < long / 3
        assert long > 2 * short


class TestKernels:
    def test_axes_that_all_operands_step_through_evenly_are_joined(self):
        for f, domain in [(lambda x: x * x, (120_000,)), (lambda x: x * x[0], (400, 300))]:
            ((step,), _) = steps_of(f, LARGE)
            assert step.kernel.domain == domain

    def test_many_sizes_share_one_text(self):
        steps, _ = steps_of(lambda x: [np.sin(x[:n]).sum() for n in range(10, 50)], SMALL)
        _, entries = sources.write([(step.kernel, False) for step in steps], 1)
        assert len(entries) == 40
        assert len({entry.name for entry in entries.values()}) == 1


class TestBands:
    def test_row_wise_steps_form_one_band_that_keeps_their_values_in_cache(self):
        def softmax(x):
            e = np.exp(x - x.max(1, keepdims=True))
            return e / e.sum(1, keepdims=True)

        (loop,) = make_tiled_loops(*steps_of(softmax, LARGE), threads=2)
        assert (len(loop.steps), loop.threads, loop.units) == (3, 2, 400)
        assert sorted(node.size for node in loop.local) == [400, 400, 120_000]

    def test_a_sum_down_the_columns_is_combined_before_it_is_used(self):
        order = make_tiled_loops(*steps_of(lambda x: x - x.sum(0), LARGE), threads=2)
        assert [type(item) is TiledLoop for item in order] == [True, False, True]


class TestArena:
    @given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(1, 20_000))))
    def test_things_that_are_alive_together_do_not_overlap(self, things):
        lives = [(range(min(a, b), max(a, b) + 1), size) for a, b, size in things]
        uses = [{k: n for k, (life, n) in enumerate(lives) if t in life} for t in range(10)]
        offsets, total = arena.place(uses)
        for alive in uses:
            runs = sorted((offsets[k], offsets[k] + n) for k, n in alive.items())
            assert all(a[1] <= b[0] for a, b in itertools.pairwise([*runs, (total, total)]))

    def test_a_long_stencil_needs_two_arrays(self):
        def f(x):
            for _ in range(30):
                x = np.tanh(np.roll(x, 1, 0) + x)
            return x

        assert math.floor(schedule(graph_of(f, LARGE), 1).memory.size / LARGE.nbytes) == 2
