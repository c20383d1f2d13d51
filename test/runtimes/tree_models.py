"""Trains tree models into the folder given, and prints rows with each library's own answers for them."""

import json
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import treelite
import xgboost
from sklearn import ensemble

warnings.simplefilter("ignore")
folder = Path(sys.argv[1])
random = np.random.default_rng(0)


def make_rows(count: int) -> np.ndarray:
    """Four numbers, one of them often 0, and two categories. All but the first may be missing."""
    rows = random.normal(size=(count, 6))
    rows[:, 3] *= random.random(count) < 0.6
    rows[:, 4] = random.integers(0, 7, count)
    rows[:, 5] = random.integers(0, 40, count)
    rows[:, 1:][random.random((count, 5)) < 0.12] = np.nan
    return rows.astype(np.float32)


train = make_rows(1500)
filled = np.nan_to_num(train, nan=2)
amount = filled[:, 0] - filled[:, 1] * filled[:, 2] + 2 * (train[:, 3] == 0) + filled[:, 4] % 3 - (filled[:, 5] % 5 < 2)
is_high = (amount > 1.5).astype(int)
grade = np.digitize(amount, [0.5, 2.5])

rows = make_rows(200)
# What training never saw: a missing value in the first feature, and other categories.
rows[:10, 0] = np.nan
rows[10:20, 4] = 9
rows[20:30, 5] = 100
answers: dict[str, dict[str, Any]] = {}


def record(file: str, scores: np.ndarray, **others: np.ndarray) -> None:
    answers[file] = {name: np.ravel(values).tolist() for name, values in {"scores": scores, **others}.items()}


def with_xgboost(file: str, labels: np.ndarray, **settings: Any) -> None:
    def matrix(values: np.ndarray, **more: Any) -> xgboost.DMatrix:
        return xgboost.DMatrix(values, feature_types=list("qqqqcc"), enable_categorical=True, nthread=1, **more)

    booster = xgboost.train({"nthread": 1, **settings}, matrix(train, label=labels), 20)
    booster.save_model(folder / file)
    record(file, booster.predict(matrix(rows)), shap=booster.predict(matrix(rows), pred_contribs=True))


def with_lightgbm(file: str, labels: np.ndarray, **settings: Any) -> None:
    data = lightgbm.Dataset(train, labels, categorical_feature=[4, 5])
    booster = lightgbm.train({"verbose": -1, "num_threads": 1, "min_data_per_group": 10, **settings}, data, 20)
    booster.save_model(folder / file)
    shap = {} if "linear_tree" in settings else {"shap": np.asarray(booster.predict(rows, pred_contrib=True))}
    record(file, np.asarray(booster.predict(rows)), **shap)


def with_sklearn(file: str, model: Any, labels: np.ndarray) -> None:
    model.set_params(random_state=0).fit(train, labels)
    treelite.sklearn.import_model(model).serialize(folder / file)
    if hasattr(model, "predict_proba"):
        record(file, model.predict_proba(rows), classes=model.predict(rows))
    else:
        record(file, model.predict(rows))


with_xgboost("regressor.json", amount)
with_xgboost("binary.ubj", is_high, objective="binary:logistic")
with_xgboost("multiclass.json", grade, objective="multi:softprob", num_class=3)
with_xgboost("poisson.ubj", grade, objective="count:poisson")
with_xgboost("dart.json", amount, booster="dart", rate_drop=0.3)
with_xgboost("two-targets.json", np.stack([amount, is_high], axis=1))
with_lightgbm("regressor.txt", amount)
with_lightgbm("binary.txt", is_high, objective="binary")
with_lightgbm("multiclass.txt", grade, objective="multiclass", num_class=3)
with_lightgbm("one-versus-all.txt", grade, objective="multiclassova", num_class=3)
with_lightgbm("forest.txt", amount, boosting="rf", bagging_freq=1, bagging_fraction=0.6)
with_lightgbm("zero-is-missing.txt", amount, zero_as_missing=True)
with_lightgbm("linear.txt", amount, linear_tree=True)
with_sklearn("forest-regressor.tl", ensemble.RandomForestRegressor(10), amount)
with_sklearn("forest-binary.tl", ensemble.RandomForestClassifier(11), is_high)
with_sklearn("extra-multiclass.tl", ensemble.ExtraTreesClassifier(10, max_depth=8), grade)
# Treelite's importer loses which categories these models know, and so cannot treat the others as missing.
train[:20, 4] = 9
train[20:40, 5] = 100
histogram = {"max_iter": 20, "categorical_features": [4, 5]}
with_sklearn("histogram-regressor.tl", ensemble.HistGradientBoostingRegressor(**histogram), amount)
with_sklearn("histogram-binary.tl", ensemble.HistGradientBoostingClassifier(**histogram), is_high)
with_sklearn("histogram-multiclass.tl", ensemble.HistGradientBoostingClassifier(**histogram), grade)
stopped = xgboost.XGBRegressor(n_jobs=1, early_stopping_rounds=2)
stopped.fit(train[:1000], amount[:1000], eval_set=[(train[1000:], -amount[1000:])], verbose=False)
stopped.save_model(folder / "stopped.ubj")
stopped.get_booster()[: stopped.best_iteration + 1].save_model(folder / "best-rounds.json")
record("best-rounds.json", stopped.predict(rows))
looped = treelite.Model.deserialize(folder / "forest-regressor.tl")
looped.get_tree_accessor(0).set_field("cleft", np.minimum(looped.get_tree_accessor(0).get_field("cleft"), 0))
looped.serialize(folder / "looped.tl")
(folder / "model.pkl").write_bytes(pickle.dumps(ensemble.RandomForestRegressor(1).fit(train, amount)))

print(json.dumps({"rows": [None if np.isnan(value) else value for value in rows.ravel().tolist()], "answers": answers}))
