"""How a guarantee, or the lack of one, is put into words. ε is always rounded up."""

from decimal import ROUND_CEILING, Context, Decimal

from fedatlas.settings.privacy import UNIT_MEANINGS, Colluders, Guarantee

NO_GUARANTEE = {
    "off": "Privacy was off: what a site sends then carries no noise, and has no guarantee.",
    "blog-noise": "privacy=blog-noise is perturbation, no differential privacy guarantee.",
    "test-noise": "Not private: privacy.test_noise_seed fixes the noise, so it can be subtracted.",
}
_ROUNDING_UP = Context(prec=3, rounding=ROUND_CEILING)


def epsilon_text(epsilon: float) -> str:
    return "∞" if epsilon == float("inf") else f"{float(_ROUNDING_UP.plus(Decimal(repr(epsilon)))):g}"


def guarantee_text(guarantee: Guarantee) -> str:
    """One ε, with its unit in plain words and whom it trusts."""
    changes = "adding, removing or changing" if guarantee.covers_changes else "adding or removing"
    return (
        f"ε = {epsilon_text(guarantee.epsilon)} at δ = {guarantee.delta:g} for {changes} "
        f"{UNIT_MEANINGS[guarantee.unit]}, {trust_text(guarantee.colluders)}"
    )


def trust_text(colluders: Colluders) -> str:
    if colluders is None:
        return "trusting neither the server nor any other site"
    if colluders == "half":
        return "trusting that at most half of the sites in a masked sum collude with the server"
    others = "1 other site colludes" if colluders == 1 else f"{colluders} other sites collude"
    return f"trusting that at most {others} with the server"
