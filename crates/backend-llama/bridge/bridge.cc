#include "bridge.h"

#include <dlfcn.h>
#include <llama.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>

struct Context {
  llama_context* context = nullptr;
  llama_batch batch = {};
  ggml_threadpool_t pool = nullptr;
  void (*free_pool)(ggml_threadpool_t) = nullptr;
  // During the warm-up, the buffers that its graph reads. llama.cpp shows them nowhere else.
  std::set<ggml_backend_buffer_t>* seen_buffers = nullptr;

  ~Context() {
    llama_free(context);
    llama_batch_free(batch);
    if (pool) free_pool(pool);
  }
};

namespace {

// llama.cpp says why a call failed only in its log. The first error is the cause, and later ones are its callers'.
thread_local std::string first_error;

void keep_first_error(ggml_log_level level, const char* text, void*) {
  if (level == GGML_LOG_LEVEL_ERROR && first_error.empty()) first_error = text;
}

void require(bool has_succeeded, const std::string& otherwise) {
  if (!has_succeeded) throw std::runtime_error(first_error.empty() ? otherwise : first_error);
}

// Lets no exception cross into Rust.
Error guarded(auto call) {
  first_error.clear();
  try {
    call();
    return nullptr;
  } catch (const std::exception& error) {
    first_error = error.what();
    return first_error.c_str();
  }
}

ggml_backend_dev_t cpu_device() { return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU); }

ggml_backend_dev_t cuda_device(int32_t ordinal) {
  return ggml_backend_dev_by_name(("CUDA" + std::to_string(ordinal)).c_str());
}

Error initialize() {
  return guarded([] {
#ifdef HEADERS_VERSION
    require(std::string(llama_version()).starts_with(HEADERS_VERSION),
            std::string("it is version ") + llama_version() + ", and has no headers beside it; those that "
            "`nereid install llama` fetched are for " HEADERS_VERSION);
#endif
    llama_log_set(keep_first_error, nullptr);
    Dl_info library;
    dladdr(reinterpret_cast<void*>(llama_version), &library);
    ggml_backend_load_all_from_path(std::filesystem::path(library.dli_fname).parent_path().c_str());
    // A distribution's build keeps its backends in a folder that it knows.
    if (!cpu_device()) ggml_backend_load_all();
    require(cpu_device(), "it has no backend for this CPU");
    llama_backend_init();
  });
}

Error quantize(const char* from, const char* to, const char* type) {
#define TYPE(name) {#name, LLAMA_FTYPE_MOSTLY_##name}
  static const std::map<std::string, llama_ftype> types = {
      TYPE(Q8_0),   TYPE(Q6_K), TYPE(Q5_K_M), TYPE(Q5_K_S), TYPE(Q4_K_M),
      TYPE(Q4_K_S), TYPE(Q4_0), TYPE(Q3_K_L), TYPE(Q3_K_M), TYPE(Q2_K),
  };
  return guarded([&] {
    require(types.contains(type), std::string("there is no quantization ") + type);
    auto parameters = llama_model_quantize_default_params();
    parameters.ftype = types.at(type);
    require(llama_model_quantize(from, to, &parameters) == 0, "the weights cannot be quantized");
  });
}

Error load_model(const ModelSettings* settings, llama_model** model) {
  return guarded([&] {
    auto parameters = llama_model_default_params();
    ggml_backend_dev_t devices[] = {settings->device >= 0 ? cuda_device(settings->device) : nullptr, nullptr};
    require(settings->device < 0 || devices[0], "llama.cpp does not see GPU " + std::to_string(settings->device));
    if (settings->device != DEVICE_ALL) parameters.devices = devices;
    parameters.n_gpu_layers = settings->device == DEVICE_CPU ? 0 : settings->gpu_layers;
    parameters.load_mode = settings->maps_weights ? LLAMA_LOAD_MODE_MMAP : LLAMA_LOAD_MODE_NONE;
    *model = llama_model_load_from_file(settings->path, parameters);
    require(*model, "llama.cpp cannot load it");
  });
}

ModelTraits model_traits(const llama_model* model) {
  const llama_vocab* vocab = llama_model_get_vocab(model);
  ModelTraits traits = {
      .vocabulary_size = llama_vocab_n_tokens(vocab),
      .first_token = llama_vocab_get_add_bos(vocab) ? llama_vocab_bos(vocab) : -1,
      .is_generator = llama_model_has_decoder(model) && !llama_model_has_encoder(model) &&
                      !llama_model_is_diffusion(model) && llama_vocab_type(vocab) != LLAMA_VOCAB_TYPE_NONE,
      .can_rewind = !llama_model_is_recurrent(model) && !llama_model_is_hybrid(model),
  };
  traits.suppressed = llama_vocab_get_suppress_tokens(vocab, &traits.suppressed_count);
  return traits;
}

TokenTraits token_traits(const llama_model* model, int32_t token) {
  const llama_vocab* vocab = llama_model_get_vocab(model);
  const int attributes = llama_vocab_get_attr(vocab, token);
  return {
      .is_special = (attributes & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN)) != 0,
      .is_user_defined = (attributes & LLAMA_TOKEN_ATTR_USER_DEFINED) != 0,
      .ends_generation = llama_vocab_is_eog(vocab, token),
      .strips_left = (attributes & LLAMA_TOKEN_ATTR_LSTRIP) != 0,
      .strips_right = (attributes & LLAMA_TOKEN_ATTR_RSTRIP) != 0,
  };
}

int32_t token_bytes(const llama_model* model, int32_t token, char* bytes, int32_t capacity) {
  return llama_token_to_piece(llama_model_get_vocab(model), token, bytes, capacity, 0, true);
}

Error tokenize(const llama_model* model, const char* text, int32_t length, bool parses_special, int32_t* tokens,
               int32_t* count) {
  return guarded([&] {
    *count = llama_tokenize(llama_model_get_vocab(model), text, length, tokens, *count, false, parses_special);
  });
}

// Without a pool of its own, a context starts and joins its threads in every step.
void attach_pool(Context& context, int32_t threads) {
  const ggml_backend_reg_t backend = ggml_backend_dev_backend_reg(cpu_device());
  const auto create = reinterpret_cast<ggml_threadpool_t (*)(ggml_threadpool_params*)>(
      ggml_backend_reg_get_proc_address(backend, "ggml_threadpool_new"));
  context.free_pool =
      reinterpret_cast<decltype(context.free_pool)>(ggml_backend_reg_get_proc_address(backend, "ggml_threadpool_free"));
  auto parameters = ggml_threadpool_params_default(threads);
  // Threads that spin between steps would keep the cores from the server's, which send the tokens then.
  parameters.poll = 0;
  context.pool = create(&parameters);
  llama_attach_threadpool(context.context, context.pool, context.pool);
}

// Called for each node of a graph. It returns false, since it needs no node's result.
bool note_buffers(ggml_tensor* node, bool, void* context) {
  auto* seen = static_cast<Context*>(context)->seen_buffers;
  if (!seen) return false;
  for (const ggml_tensor* source : node->src)
    if (source && source->buffer) seen->insert(source->buffer);
  return false;
}

// Every step reads all the weights, and with small pages it loses a tenth of its time to address translation.
void use_huge_pages(ggml_backend_buffer_t buffer) {
#ifdef __linux__
  const bool is_on_cpu = ggml_backend_buffer_is_host(buffer) ||
                         ggml_backend_buft_get_device(ggml_backend_buffer_get_type(buffer)) == cpu_device();
  if (!is_on_cpu || ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_COMPUTE) return;
  const auto base = reinterpret_cast<uintptr_t>(ggml_backend_buffer_get_base(buffer));
  const uintptr_t page = getpagesize();
  constexpr int COLLAPSE = 25;  // MADV_COLLAPSE, which Linux has had since 6.1, and older headers lack.
  madvise(reinterpret_cast<void*>(base / page * page), ggml_backend_buffer_get_size(buffer), COLLAPSE);
#endif
}

// Runs one token, so that a model which cannot run fails its load.
void warm_up(Context& context) {
  std::set<ggml_backend_buffer_t> buffers;
  context.seen_buffers = &buffers;
  llama_token token = 0;
  const int32_t status = llama_decode(context.context, llama_batch_get_one(&token, 1));
  llama_synchronize(context.context);
  context.seen_buffers = nullptr;
  require(status == 0, "its first step failed");
  llama_memory_clear(llama_get_memory(context.context), true);
  for (const auto buffer : buffers) use_huge_pages(buffer);
}

Error create_context(llama_model* model, const ContextSettings* settings, Context** created) {
  return guarded([&] {
    auto parameters = llama_context_default_params();
    parameters.n_ctx = settings->cells;
    parameters.n_batch = parameters.n_ubatch = settings->step_tokens;
    parameters.n_seq_max = parameters.n_outputs_max = settings->slots;
    parameters.n_threads = parameters.n_threads_batch = settings->threads;
    // All slots draw on one cache, so that they can share a prefix.
    parameters.kv_unified = true;
    // A sliding window would otherwise drop tokens that a reused prefix needs.
    parameters.swa_full = true;
    parameters.no_perf = true;
    auto context = std::make_unique<Context>();
    parameters.cb_eval = note_buffers;
    parameters.cb_eval_user_data = context.get();
    context->context = llama_init_from_model(model, parameters);
    require(context->context, "llama.cpp cannot make a context");
    require(llama_get_memory(context->context), "it is an encoder, and generates no text");
    context->batch = llama_batch_init(settings->step_tokens, 0, 1);
    attach_pool(*context, settings->threads);
    warm_up(*context);
    *created = context.release();
  });
}

Error truncate(Context* context, int32_t slot, int32_t length) {
  return guarded([&] {
    require(llama_memory_seq_rm(llama_get_memory(context->context), slot, length, -1), "the cache cannot be cut");
  });
}

void share(Context* context, int32_t from, int32_t to, int32_t length) {
  llama_memory_seq_cp(llama_get_memory(context->context), from, to, 0, length);
}

Error decode(Context* context, const BatchToken* tokens, int32_t count, int32_t threads) {
  return guarded([&] {
    llama_batch& batch = context->batch;
    batch.n_tokens = count;
    for (int32_t index = 0; index < count; index++) {
      batch.token[index] = tokens[index].token;
      batch.pos[index] = tokens[index].position;
      batch.n_seq_id[index] = 1;
      batch.seq_id[index][0] = tokens[index].slot;
      batch.logits[index] = tokens[index].wants_logits;
    }
    llama_set_n_threads(context->context, threads, threads);
    const int32_t status = llama_decode(context->context, batch);
    require(status == 0, "llama_decode returned " + std::to_string(status));
    llama_synchronize(context->context);
  });
}

}  // namespace

const Api* nereid_llama_api_v1() {
  static const Api api = {
      initialize,
      llama_version,
      [] { return cuda_device(0) != nullptr; },
      quantize,
      load_model,
      llama_model_free,
      model_traits,
      token_traits,
      token_bytes,
      tokenize,
      create_context,
      [](Context* context) { delete context; },
      truncate,
      share,
      decode,
      [](Context* context, int32_t index) { return llama_get_logits_ith(context->context, index); },
  };
  return &api;
}
