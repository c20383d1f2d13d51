/** Python's pickles, which the server never opens, since reading one runs its code. */

export const PICKLE_DESCRIPTION = 'a Python pickle, which is never opened here, since that would run its code';

export const PICKLE_FIX =
  'load it in Python and save it again: for XGBoost `model.save_model("xgboost.json")`, for LightGBM `model.booster_.save_model("model.txt")`, for scikit-learn\'s trees `treelite.sklearn.import_model(model).serialize("checkpoint.tl")`; export any other model to ONNX';

export function isPickleName(name: string): boolean {
  return /\.(pkl|pickle|joblib|sav)$/.test(name);
}
