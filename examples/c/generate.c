/* Continues a text with a language model that LanguageModel.save wrote, always taking the likeliest token.
 *
 *   generate MODEL.rvk COUNT TOKEN...
 *
 * It prints the ids of the next COUNT tokens. The attachment "tokenizer.json" turns text into ids and back,
 * and "language.json" has the tokens that end an answer. Under LongRoPE it also has a "short_length": when
 * the text grows past that, a program must prefill all of it again, which this one does not. */
#include "check.h"

enum { CHUNK = 512, QUEUED_STEPS = 2 };

static int32_t parse(const char* text) {
  char* end;
  const long number = strtol(text, &end, 10);
  if (end == text || *end || number < 0 || number > INT32_MAX) fail("COUNT and each TOKEN are whole numbers.");
  return (int32_t)number;
}

static rvk_array integers(const int64_t* count, const int32_t* data) {
  return (rvk_array){.dtype = RVK_INT32, .rank = 1, .shape = count, .data = data};
}

static void print_token(const rvk_array* output) {
  const int32_t token = *(const int32_t*)output->data;
  if (token < 0) fail("The model's numbers overflowed. Compile it in another precision.");
  printf("%d\n", (int)token);
}

int main(int argc, char** argv) {
  if (argc < 4 || parse(argv[2]) < 1) fail("usage: generate MODEL.rvk COUNT TOKEN...");
  const int32_t steps = parse(argv[2]) - 1, length = argc - 3;
  rvk_model* model;
  rvk_device* device;
  rvk_session* session;
  size_t prefill, advance;
  check(rvk_model_open(argv[1], &model));
  check(rvk_model_find_entry(model, "prefill", &prefill));
  check(rvk_model_find_entry(model, "advance", &advance));
  check(rvk_device_open(0, &device));
  check(rvk_session_create(model, device, NULL, &session));

  const rvk_array* outputs = NULL;
  for (int32_t position = 0; position < length; position += CHUNK) {
    const int64_t one = 1, count = length - position < CHUNK ? length - position : CHUNK;
    int32_t tokens[CHUNK];
    for (int i = 0; i < count; ++i) tokens[i] = parse(argv[3 + position + i]);
    const rvk_array inputs[] = {integers(&count, tokens), integers(&one, &position), integers(&one, &length)};
    check(rvk_run(session, &(rvk_call){.entry = prefill, .input_count = 3, .inputs = inputs}, &outputs));
  }
  /* The first output is the logits. */
  print_token(&outputs[1]);

  /* Each step starts from the last one's token, which stays on the device, so the next can wait behind it. */
  for (int32_t queued = 0, done = 0; done < steps; ++done) {
    for (; queued < steps && queued < done + QUEUED_STEPS; ++queued) {
      check(rvk_submit(session, &(rvk_call){.entry = advance, .flags = RVK_QUEUED}));
    }
    check(rvk_wait(session, RVK_FOREVER, &outputs));
    print_token(&outputs[0]);
  }

  rvk_session_free(session);
  rvk_device_free(device);
  rvk_model_free(model);
  return 0;
}
