"""A spec's saved form is the one that releases wrote."""

from subagents.state.spec import Spec

LEAST = {"provider": "p", "model": "m", "thinking": "off", "tools": []}
MOST = LEAST | {
    "tools": ["read", "bash"],
    "askedTools": ["read"],
    "namedTools": [],
    "runner": "other",
    "name": "lint",
    "agent": "worker",
    "instructions": "",
    "readonly": True,
    "isolation": "worktree",
    "fork": True,
    "schema": {"type": "object", "required": ["a"]},
    "after": ["first"],
    "check": "pytest {item}",
    "protect": ["tests/"],
    "escalate": "p/big",
    "escalateThinking": "high",
    "mergeCheck": "make",
    "branch": "work",
}


def test_a_saved_spec_is_saved_again_unchanged():
    for saved in (LEAST, MOST):
        assert Spec.from_json(saved).to_json() == saved
    assert Spec.from_json(MOST).merge_check == "make"


def test_unknown_keys_are_ignored():
    assert Spec.from_json(LEAST | {"fromALaterVersion": 1}) == Spec.from_json(LEAST)
