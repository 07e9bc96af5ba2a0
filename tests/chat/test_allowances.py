from contextlib import closing

import pytest

from treadle.contracts.errors import Overloaded
from treadle.owners.channels.allowances import ORPHAN_SECONDS, Allowances
from treadle.platforms.local.database import Database
from treadle.platforms.local.store import LocalStore


async def test_a_hold_whose_turn_never_began_is_given_back(tmp_path):
    with closing(Database(tmp_path)) as database:
        allowances = Allowances(LocalStore(database, "channels", print), daily_usd=2)
        await allowances.hold("pat", "chat1:lost", 2, now=0)
        with pytest.raises(Overloaded, match="set aside"):
            await allowances.hold("pat", "chat1:soon", 2, now=ORPHAN_SECONDS - 1)

        later = await allowances.hold("pat", "chat1:later", 2, now=ORPHAN_SECONDS + 1)
        assert later.usd == 2
        with pytest.raises(Overloaded):  # and so it is not had twice
            await allowances.hold("pat", "chat1:lost", 2, now=ORPHAN_SECONDS + 2)
