"""An arm that leaves an array alone does not copy it."""

from support.schedules import Scheduled

from tenfuse.loopir.statements import For, If, Nest, SwapBuffers, walk


def test_the_best_state_is_copied_only_when_it_improves():
    def anneal(steps, state):
        best, energy, lowest = state.copy(), 0.0, 0.0
        for i in range(len(steps)):
            if steps[i] > 0.7:
                state[i] += steps[i]
                energy += 1 - steps[i]
                if energy < lowest:
                    lowest, best = energy, state.copy()
        return best

    scheduled = Scheduled(anneal, (500,), (3000,))
    (loop,) = scheduled.stmts(For)
    (copy,) = (stmt for stmt in walk(loop.body) if isinstance(stmt, Nest) and stmt.extents)
    assert copy in scheduled.stmts(If)[-1].then
    assert not scheduled.stmts(SwapBuffers)
