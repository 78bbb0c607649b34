/* The requests on a port, as functions. Each returns what its ioctl does. */
#pragma once

#include "check.h"

#define PATIENCE_NS (PATIENCE_MS * 1000000ull)

static inline int open_port(uint32_t service, struct hidra_address *address)
{
	struct hidra_port_open request = { .service = service };
	int port = open_device(O_RDWR);

	WORKS(ioctl(port, HIDRA_IOC_PORT_OPEN, &request));
	if (address)
		*address = request.address;
	return port;
}

static inline int close_port(int port)
{
	return ioctl(port, HIDRA_IOC_PORT_CLOSE, &(struct hidra_port_close){ 0 });
}

/* Returns how many were accepted. */
static inline int send_many(int port, const struct hidra_outgoing *messages, uint32_t count,
			    uint64_t timeout_ns)
{
	struct hidra_port_send request = {
		.messages = (uintptr_t)messages,
		.count = count,
		.timeout_ns = timeout_ns,
	};

	return ioctl(port, HIDRA_IOC_PORT_SEND, &request) ?: (int)request.sent;
}

static inline int send_one(int port, struct hidra_address to, const void *bytes, uint32_t length)
{
	struct hidra_outgoing message = { .to = to, .length = length, .data = (uintptr_t)bytes };

	return send_many(port, &message, 1, PATIENCE_NS);
}

static inline int receive_one(int port, void *buffer, uint32_t capacity, uint64_t timeout_ns)
{
	struct hidra_port_receive request = {
		.buffer = (uintptr_t)buffer,
		.capacity = capacity,
		.limit = 1,
		.timeout_ns = timeout_ns,
	};

	return ioctl(port, HIDRA_IOC_PORT_RECEIVE, &request);
}
