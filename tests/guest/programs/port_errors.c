/*
 * Each mistake on a port gets its own errno, and loses nothing.
 * It runs on node 2 of two, while service 7 on node 1 returns every message.
 */
#include "port.h"

#define PAGE 4096
#define LARGE (3 * PAGE)

static const struct hidra_address echo = { .node = 1, .port = 7 };

static struct {
	struct hidra_delivery header;
	char bytes[LARGE];
} inbox;
static char pattern[LARGE];

/* The start of unreachable memory, after LARGE bytes that are fine. */
static char *cliff;

static void expect_echo(int port, uint32_t length)
{
	memset(&inbox, 0, sizeof(inbox));
	WORKS(receive_one(port, &inbox, sizeof(inbox), PATIENCE_NS));
	CHECK(inbox.header.kind == HIDRA_DELIVERY_MESSAGE && inbox.header.length == length);
	CHECK(memcmp(inbox.bytes, pattern, length) == 0);
}

/* Messages come in order, so this also shows that no other was on its way. */
static void expect_working(int port)
{
	CHECK(send_one(port, echo, pattern, 11) == 1);
	expect_echo(port, 11);
}

static void oversized_messages(int port)
{
	char *huge = calloc(1, HIDRA_MAX_MESSAGE_BYTES + 1);

	CHECK(huge);
	FAILS(send_one(port, echo, huge, HIDRA_MAX_MESSAGE_BYTES + 1), EMSGSIZE);
	FAILS(send_one(port, echo, huge, UINT32_MAX), EMSGSIZE);
	free(huge);
}

static void unknown_nodes(int port)
{
	const uint32_t nodes[] = { 0, 3, HIDRA_MAX_NODES + 1, 257, UINT32_MAX };
	struct hidra_address earlier = { .node = 1, .joined = UINT32_MAX, .port = 7 };

	for (size_t i = 0; i < sizeof(nodes) / sizeof(*nodes); i++)
		FAILS(send_one(port, (struct hidra_address){ nodes[i], 0, 7 }, "", 0), ENXIO);
	FAILS(send_one(port, earlier, "", 0), EHOSTUNREACH);
}

static void closed_ports(int port)
{
	struct hidra_address never_open = { .node = 1, .port = 8 }, was_open;
	int other = open_port(0, &was_open);

	FAILS(send_one(port, never_open, "", 0), ECONNREFUSED);
	WORKS(close_port(other));
	FAILS(send_one(port, was_open, "", 0), ECONNREFUSED);
	FAILS(send_one(other, echo, "", 0), ESHUTDOWN);
	WORKS(close(other));
}

static void bad_message_arrays(int port)
{
	struct hidra_outgoing *last = (struct hidra_outgoing *)cliff - 1;

	FAILS(send_many(port, NULL, 1, PATIENCE_NS), EFAULT);
	FAILS(send_many(port, last + 1, 1, PATIENCE_NS), EFAULT);
	FAILS(send_many(port, (void *)(cliff - 8), 1, PATIENCE_NS), EFAULT);
	FAILS(send_many(port, (void *)-PAGE, 1, PATIENCE_NS), EFAULT);
}

static void bad_message_bytes(int port)
{
	struct hidra_outgoing batch[] = {
		{ echo, 20, (uintptr_t)pattern },
		{ echo, 20, (uintptr_t)cliff },
		{ echo, 30, (uintptr_t)pattern },
	};

	/* Enough times to use up the flow's credit, if a failure kept any. */
	for (int i = 0; i < 500; i++) {
		FAILS(send_one(port, echo, NULL, 1), EFAULT);
		FAILS(send_one(port, echo, (void *)-PAGE, 64), EFAULT);
		FAILS(send_one(port, echo, cliff - 10, 11), EFAULT);
		FAILS(send_one(port, echo, cliff - LARGE + 1, LARGE), EFAULT);
	}
	expect_working(port);
	CHECK(send_many(port, batch, 3, PATIENCE_NS) == 1);
	FAILS(send_many(port, batch + 1, 2, PATIENCE_NS), EFAULT);
	expect_echo(port, 20);
}

static void bad_receive_buffers(int port)
{
	const uint32_t lengths[] = { 0, 64, LARGE };
	void *read_only = mmap(NULL, sizeof(inbox), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(read_only != MAP_FAILED);
	for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
		uint32_t size = sizeof(inbox.header) + lengths[i];
		/* All but its last word fits. */
		void *short_of_room = cliff - (size - 8 < LARGE ? size - 8 : LARGE);

		CHECK(send_one(port, echo, pattern, lengths[i]) == 1);
		FAILS(receive_one(port, NULL, size, PATIENCE_NS), EFAULT);
		FAILS(receive_one(port, (void *)-PAGE, size, PATIENCE_NS), EFAULT);
		FAILS(receive_one(port, read_only, size, PATIENCE_NS), EFAULT);
		FAILS(receive_one(port, short_of_room, size, PATIENCE_NS), EFAULT);
		FAILS(receive_one(port, &inbox, size - 8, PATIENCE_NS), EMSGSIZE);
		expect_echo(port, lengths[i]);
	}
}

static void writable_pages(int port)
{
	const off_t offsets[] = { HIDRA_MAP_LEASE_PAGE * PAGE, HIDRA_MAP_PORT_PAGE * PAGE };
	struct hidra_port_page *page;

	for (size_t i = 0; i < sizeof(offsets) / sizeof(*offsets); i++) {
		CHECK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, port, offsets[i]) ==
		      MAP_FAILED);
		page = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, port, offsets[i]);
		CHECK(page != MAP_FAILED);
		FAILS(mprotect(page, PAGE, PROT_READ | PROT_WRITE), EACCES);
		/* Nor does the kernel write there on the program's behalf. */
		CHECK(send_one(port, echo, pattern, 0) == 1);
		FAILS(receive_one(port, page, PAGE, PATIENCE_NS), EFAULT);
		expect_echo(port, 0);
	}
	CHECK(page->valid_until_ns == HIDRA_FOREVER);
}

int main(void)
{
	void (*const mistakes[])(int) = {
		oversized_messages, unknown_nodes,	 closed_ports,	 bad_message_arrays,
		bad_message_bytes,  bad_receive_buffers, writable_pages,
	};
	int port = open_port(0, NULL);

	cliff = mmap(NULL, LARGE + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(cliff != MAP_FAILED);
	cliff += LARGE;
	WORKS(mprotect(cliff, PAGE, PROT_NONE));
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = rand();

	for (size_t i = 0; i < sizeof(mistakes) / sizeof(*mistakes); i++) {
		mistakes[i](port);
		expect_working(port);
	}
	return 0;
}
