/* Assertions that name the line and the last message of librvk. */
#include <rvk.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int checked;

static void expect(int holds, const char* text, int line) {
  ++checked;
  if (holds) return;
  printf("line %d: %s\nthe last message: %s\n", line, text, rvk_error_message());
  exit(1);
}

#define EXPECT(condition) expect((condition) != 0, #condition, __LINE__)
#define OK(call) EXPECT((call) == RVK_OK)
#define REFUSED(call, status, words) EXPECT((call) == (status) && strstr(rvk_error_message(), words))
