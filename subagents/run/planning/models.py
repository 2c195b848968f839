"""The models that a parent may name for its children."""

from itertools import groupby

from coordinator import Host, Model
from coordinator.text import counted, one_line

_MOST_LISTED = 10
"""Of each provider, whose list starts with its newest."""


def costs_more(model: Model, parent: Model) -> bool:
    """Whether a model costs more than the other. True if the two cannot be compared."""
    if model.price is None:
        return parent.price is not None
    theirs, ours = model.price.at(0), parent.price and parent.price.at(0)
    our_input, our_output = (ours.input, ours.output) if ours else (0, 0)
    return theirs.input > our_input or theirs.output > our_output


def compare_prices(model: Model, parent: Model, task: str, children: int) -> str:
    """What the user needs to know to approve a more expensive model."""
    who = counted(children, "child", "children")
    return (
        f"{model.ref}: {_price(model)}\n{parent.ref} (yours): {_price(parent)}\n"
        f"For {who}: {one_line(task, 300)}\n"
        "Prices are per million tokens. A yes also holds for later children."
    )


def _price(model: Model) -> str:
    rates = model.price and model.price.at(0)
    return f"${rates.input:g} in, ${rates.output:g} out" if rates else "price unknown"


def list_models(host: Host, parent: Model | None) -> str:
    """Those with a key, the parent's provider first. Prices are left out: each is a look-up."""
    provider = parent and parent.provider
    models = sorted(host.models.available(), key=lambda model: model.provider != provider)
    names = []
    for _, group in groupby(models, key=lambda model: model.provider):
        refs = [model.ref for model in group]
        names += [*refs[:_MOST_LISTED], "…"] if refs[_MOST_LISTED:] else refs
    return ", ".join(names)
