/* Checks queued calls and attachments, on a saved language model.
 *
 *   language_checks MODEL.rvk */
#include "expect.h"

enum { STEPS = 5, ADVANCE = 2 };

static const rvk_array* outputs;
static const rvk_call kQueued = {.entry = ADVANCE, .flags = RVK_QUEUED};

static int32_t token(void) { return *(const int32_t*)outputs->data; }

static void check_attachments(const rvk_model* model) {
  char text[4096] = {0};
  size_t size = 0, little = 3;
  OK(rvk_model_read_attachment(model, "language.json", NULL, &size));
  EXPECT(size > little && size < sizeof(text));
  REFUSED(rvk_model_read_attachment(model, "language.json", text, &little), RVK_ERROR_INPUT, "that much room");
  OK(rvk_model_read_attachment(model, "language.json", text, &size));
  EXPECT(strlen(text) == size && strstr(text, "\"capacity\": 400"));
  REFUSED(rvk_model_read_attachment(model, "x", NULL, &size), RVK_ERROR_INPUT, "no attachment named 'x'");
}

static void check_queueing(rvk_session* session) {
  int32_t one_by_one[STEPS];
  for (int i = 0; i < STEPS; ++i) {
    OK(rvk_run(session, &(rvk_call){.entry = ADVANCE}, &outputs));
    one_by_one[i] = token();
  }
  REFUSED(rvk_submit(session, &(rvk_call){.flags = RVK_QUEUED}), RVK_ERROR_INPUT, "has no inputs");
  /* The second round starts by giving up two calls that are under way. */
  for (int round = 0; round < 2; ++round) {
    OK(rvk_session_reset(session));
    OK(rvk_submit(session, &kQueued));
    for (int i = 0; i < STEPS; ++i) {
      REFUSED(rvk_run(session, &kQueued, &outputs), RVK_ERROR_INPUT, "still under way");
      OK(rvk_submit(session, &kQueued));
      REFUSED(rvk_submit(session, &kQueued), RVK_ERROR_INPUT, "still under way");
      OK(rvk_wait(session, RVK_FOREVER, &outputs));
      EXPECT(token() == one_by_one[i]);
    }
    OK(rvk_submit(session, &kQueued));
  }
}

int main(int argc, char** argv) {
  rvk_model* model;
  rvk_device* device;
  rvk_session* session;
  EXPECT(argc == 2);
  OK(rvk_model_open(argv[1], &model));
  OK(rvk_device_open(0, &device));
  OK(rvk_session_create(model, device, NULL, &session));
  check_attachments(model);
  check_queueing(session);
  rvk_session_free(session);
  rvk_device_free(device);
  rvk_model_free(model);
  printf("%d checks passed\n", checked);
  return 0;
}
