import ferroclip
import pytest

from support import Answers


@pytest.fixture(scope="session", params=["tiny-clip", "tiny-siglip"])
def answers(request):
    return Answers(request.param)


@pytest.fixture(scope="session")
def model(answers):
    # So small that a few dozen inputs fill the engine's window.
    return ferroclip.Model(answers.folder, batch_size=2)
