import pytest

import penchant as pc


@pytest.mark.parametrize("model", pc.MODELS.values())
def test_help_explains_every_setting(model):
    text = " ".join(model.__doc__.split())
    assert all(f"{name} (" in text and declared.help in text for name, declared in model.settings.items())


def test_a_notebook_shows_what_a_model_was_fitted_on(ratings):
    model = pc.Popular()
    assert model._repr_html_() is None
    page = model.fit(ratings, item_features={"item": [1000, 1007], "<b>": [1, 1]})._repr_html_()
    assert f"<td>{len(ratings)}</td>" in page and "Popular(), fitted" in page and "<b>" not in page
