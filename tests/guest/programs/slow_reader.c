/* Makes more events than a node remembers, with one reader that keeps up and one that does not. */
#include "check.h"

#define EVENTS (HIDRA_HISTORY_EVENTS + 100)

static struct hidra_event seen[2 * EVENTS];

int main(void)
{
	int prompt = open_device(O_RDWR | O_NONBLOCK), slow = open_device(O_RDONLY | O_NONBLOCK);
	struct hidra_node_entry self;
	struct hidra_up up = alone(&self);
	struct hidra_event event;
	size_t total = 0, missed;

	while (total < EVENTS) {
		WORKS(ioctl(prompt, HIDRA_IOC_UP, &up));
		WORKS(ioctl(prompt, HIDRA_IOC_DOWN, &(struct hidra_down){ 0 }));
		do {
			seen[total] = next_event(prompt);
			CHECK(seen[total].kind != HIDRA_EVENT_MISSED);
		} while (seen[total++].kind != HIDRA_EVENT_DOWN);
	}

	event = next_event(slow);
	missed = event.count;
	CHECK(event.kind == HIDRA_EVENT_MISSED);
	CHECK(missed == total - HIDRA_HISTORY_EVENTS);
	for (size_t i = missed; i < total; i++) {
		event = next_event(slow);
		CHECK(!memcmp(&event, &seen[i], sizeof(event)));
	}
	FAILS(read(slow, &event, sizeof(event)), EAGAIN);
	CHECK(poll(&(struct pollfd){ .fd = slow, .events = POLLIN }, 1, 0) == 0);
	return 0;
}
