/*
 * Usage: step STEP DEADLINE_MS [leave-on-miss] [leave-on-death]
 *
 * Registers a step, and prints "registered" and then "run VIEW" each time its turn comes.
 * Its input says what to do: "done VIEW", "fail VIEW" or "drop 0". It answers "ok" or "stale".
 */
#include "check.h"

static void obey(int device, uint32_t registration)
{
	struct hidra_step_complete complete = { .registration = registration };
	struct hidra_step_drop drop = { .registration = registration };
	char line[32], verb[8];
	int result;

	if (!fgets(line, sizeof(line), stdin))
		exit(0);
	CHECK(sscanf(line, "%7s %u", verb, &complete.view) == 2);
	if (!strcmp(verb, "fail"))
		complete.flags = HIDRA_COMPLETE_FAILED;
	if (!strcmp(verb, "drop"))
		result = ioctl(device, HIDRA_IOC_STEP_DROP, &drop);
	else
		result = ioctl(device, HIDRA_IOC_STEP_COMPLETE, &complete);
	CHECK(result == 0 || errno == ESTALE);
	puts(result == 0 ? "ok" : "stale");
}

int main(int argc, char **argv)
{
	struct hidra_step_register step = { 0 };
	int device = open_device(O_RDWR);

	CHECK(argc >= 3);
	step.step = atoi(argv[1]);
	step.deadline_ms = atoi(argv[2]);
	for (int i = 3; i < argc; i++) {
		if (!strcmp(argv[i], "leave-on-miss"))
			step.flags |= HIDRA_STEP_LEAVE_ON_MISS;
		if (!strcmp(argv[i], "leave-on-death"))
			step.flags |= HIDRA_STEP_LEAVE_ON_DEATH;
	}
	/* A buffer would hide lines from poll. */
	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	WORKS(ioctl(device, HIDRA_IOC_STEP_REGISTER, &step));
	puts("registered");

	for (;;) {
		struct pollfd polled[] = {
			{ .fd = device, .events = POLLIN },
			{ .fd = STDIN_FILENO, .events = POLLIN },
		};

		WORKS(poll(polled, 2, -1));
		if (polled[0].revents) {
			struct hidra_event event = next_event(device);

			if (event.kind == HIDRA_EVENT_RUN_STEP) {
				CHECK(event.registration == step.registration);
				CHECK(event.step == step.step);
				printf("run %u\n", event.view);
			}
		}
		if (polled[1].revents)
			obey(device, step.registration);
	}
}
