/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What hidra.ko exports to other kernel modules: the view, the lease and steps. The structs, flags
 * and errors are those of hidra.h, and errors are negative. examples/module uses all of it.
 *
 * Every call needs process context unless it says otherwise, and none checks capabilities.
 */

#ifndef HIDRA_KERNEL_H
#define HIDRA_KERNEL_H

#include "hidra.h"

struct hidra_client;
struct net;

/*
 * Gets the events that a program would read, in order, from a thread of the client's own. It may
 * sleep, and call anything here but hidra_detach(). It may run before hidra_attach() has returned.
 */
typedef void hidra_handler(struct hidra_client *client, const struct hidra_event *event,
			   void *context);

/*
 * Attaches to the node of `net`, whether it is up or not. The caller holds a reference to `net`
 * during the call. The client holds none: if the namespace ends, its node is down for good.
 * `handler` may be NULL, and then no step can be registered. Returns an ERR_PTR() on failure.
 */
struct hidra_client *hidra_attach(struct net *net, hidra_handler *handler, void *context);

/*
 * Waits for the handler to return, and frees the client. The handler's interruptible sleeps end as if
 * by a signal. A registration that is left counts as one whose owner died.
 */
void hidra_detach(struct hidra_client *client);

/*
 * Reads the view. The struct is too large for a kernel stack. The symbol changes whenever the struct
 * grows, so that a module with too little room for it does not load.
 */
#define hidra_read_status hidra_read_status_2
void hidra_read_status(struct hidra_client *client, struct hidra_status *status);

/* Whether the view is open and the lease has not ended. It takes no lock: any context but NMI. */
bool hidra_may_serve(struct hidra_client *client);

/* The handler gets a HIDRA_EVENT_RUN_STEP in every later view. Events give the process as 0. */
int hidra_register_step(struct hidra_client *client, struct hidra_step_register *request);

/* Reports the work as done, from the handler or later. */
int hidra_complete_step(struct hidra_client *client, const struct hidra_step_complete *request);

/* Ends a registration, with no penalty. */
int hidra_drop_step(struct hidra_client *client, const struct hidra_step_drop *request);

#endif /* HIDRA_KERNEL_H */
