"""Methods, inheritance and attributes of the user's objects."""

from support.eager import assert_same, normal

import tenfuse

X = normal(6)


class Base:
    damping = 0.5

    def force(self, u):
        return -self.damping * u


class Model(Base):
    def __init__(self):
        self.u, self.t, self.steps, self.history, self.__hidden = X.copy(), 0.0, 0, [], 3

    def force(self, u):
        return super().force(u) + self.__hidden

    def step(self, dt):
        for _ in range(5):
            self.u = self.u + dt * self.force(self.u)
            self.t += dt
        self.steps += 1
        self.history.append(self.u.sum())
        return self

    fast_step = tenfuse.jit(step, strict=True)


def test_methods_change_their_object_once_per_call():
    ours, theirs, engines = Model(), Model(), set()
    for dt in (0.1, 0.2, 0.3, 0.4, 0.5):
        engines.add(ours.fast_step.engine(dt))
        assert ours.fast_step(dt) is ours
        assert_same(vars(ours), vars(theirs.step(dt)))
    assert len(engines) == 2  # The second has `steps` as a run-time value.


def test_class_attributes_and_overriding_are_noticed(monkeypatch):
    model = Model()
    compiled = tenfuse.jit(model.force, strict=True)
    assert_same(compiled(X), model.force(X))
    monkeypatch.setattr(Base, "damping", 7.0)
    assert_same(compiled(X), model.force(X))
    model.damping = X
    assert_same(compiled(X), model.force(X))
