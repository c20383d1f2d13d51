// The C interface to llama.cpp, whose own structs pass by value and change between its releases. src/ffi.rs mirrors it.
// A call that can fail returns its error's text, which lasts until the thread's next call, or null.

#pragma once

#include <cstddef>
#include <cstdint>

struct llama_model;
struct Context;

using Error = const char*;

enum Device : int32_t { DEVICE_CPU = -1, DEVICE_ALL = -2 };  // Otherwise, a CUDA ordinal.

struct ModelSettings {
  const char* path;
  int32_t device;
  int32_t gpu_layers;  // Negative for all.
  bool maps_weights;
};

struct ModelTraits {
  int32_t vocabulary_size;
  int32_t first_token;  // The token that every text must begin with, or -1.
  bool is_generator;    // Whether it is a decoder alone, which gives one token at a time.
  bool can_rewind;      // False if it keeps a recurrent state.
  const int32_t* suppressed;  // The tokens that must never be sampled.
  int32_t suppressed_count;
};

struct TokenTraits {
  bool is_special;
  bool is_user_defined;
  bool ends_generation;
  bool strips_left;  // Whether the token takes in the white space before it.
  bool strips_right;
};

struct ContextSettings {
  uint32_t cells;
  uint32_t slots;
  uint32_t step_tokens;
  int32_t threads;
};

struct BatchToken {
  int32_t token;
  int32_t position;
  int32_t slot;
  bool wants_logits;
};

struct Api {
  // Must be called first, and once.
  Error (*initialize)();
  const char* (*version)();
  bool (*has_cuda)();
  // `type` is a name such as Q4_K_M.
  Error (*quantize)(const char* from, const char* to, const char* type);

  // Any number of threads may use a model at once.
  Error (*load_model)(const ModelSettings*, llama_model** model);
  void (*free_model)(llama_model*);
  ModelTraits (*model_traits)(const llama_model*);
  TokenTraits (*token_traits)(const llama_model*, int32_t token);
  // Returns the length of a token's text, or minus that if it exceeds `capacity`.
  int32_t (*token_bytes)(const llama_model*, int32_t token, char* bytes, int32_t capacity);
  // Sets `count`, which goes in as the capacity, to the number of tokens, or minus that if they do not fit.
  Error (*tokenize)(const llama_model*, const char* text, int32_t length, bool parses_special, int32_t* tokens,
                    int32_t* count);

  // One thread at a time may use a context. Its model must outlive it.
  Error (*create_context)(llama_model*, const ContextSettings*, Context** context);
  void (*free_context)(Context*);
  Error (*truncate)(Context*, int32_t slot, int32_t length);
  void (*share)(Context*, int32_t from, int32_t to, int32_t length);
  // `count` is at most the context's `step_tokens`, and `threads` at most its `threads`.
  Error (*decode)(Context*, const BatchToken* tokens, int32_t count, int32_t threads);
  // The logits after a token of the last batch, which the caller may change. They last until the next `decode`.
  float* (*logits)(Context*, int32_t index);
};

extern "C" __attribute__((visibility("default"))) const Api* nereid_llama_api_v1();
