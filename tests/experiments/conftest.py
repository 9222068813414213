import shutil

import pytest

from shoppers import sales
from support import Recorder, Workspace

IDS = "COLUMN u FOR user COLUMN i, genre FOR item"


@pytest.fixture(scope="session")
def trained(tmp_path_factory, warm_worker):
    """home@1, which is prod, lists the best sellers. home@2 and other@1 know each user's taste."""
    with Workspace(tmp_path_factory.mktemp("trained"), warm_worker, Recorder()) as db:
        db.sql(f"""{sales("sales", 3000, off_taste=10)};
            FROM sales TO TRAIN Popular {IDS} INTO home;
            ALTER MODEL home SET ALIAS prod;
            FROM sales TO TRAIN ItemKNN {IDS} INTO home;
            SELECT *, ['buy', 'view', 'view', 'view', 'buy', 'refund', 'hide', 'buy'][1 + rowid % 8] AS kind
            FROM sales TO TRAIN ItemKNN WITH model.goal = buy, model.undo = refund, model.dislike = hide
            {IDS} COLUMN kind FOR kind INTO other;
            SELECT i, i % 7 = 3 AS liked FROM sales
            TO TRAIN XGBoost.gbtree WITH objective = 'binary:logistic'
            COLUMN DENSE(i) LABEL liked INTO ranker""")
    return db.models


@pytest.fixture
def shop(db, trained):
    shutil.copytree(trained, db.models)
    return db
