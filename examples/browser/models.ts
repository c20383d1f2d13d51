// Written by `nereid types`. Run it again when a model changes.

export type Models = {
  digits: {
    inputs: {
      pixels: 'FP32';
    };
    outputs: {
      probabilities: 'FP32';
    };
  };
};
