"""Makes this folder's files. It takes XGBoost 2.1 and Treelite 3.9, since later releases write other formats."""

import json
from pathlib import Path

import numpy as np
import treelite
import xgboost

folder = Path(__file__).parent
rows = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)
data = xgboost.DMatrix(rows, np.digitize(rows[:, 0], [-0.5, 0.5]))
booster = xgboost.train({"objective": "multi:softprob", "num_class": 3, "max_depth": 2}, data, 1)
(folder / "xgboost.model").write_bytes(booster.save_raw("deprecated"))
treelite.Model.load(str(folder / "xgboost.model"), "xgboost").serialize(str(folder / "checkpoint.tl"))
(folder / "answer.json").write_text(json.dumps({"row": rows[0].tolist(), "scores": booster.predict(data)[0].tolist()}))
