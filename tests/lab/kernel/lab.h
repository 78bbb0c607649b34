/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The devices of a native guest. Each stands on descriptors that the lab leaves open for the kernel's
 * process, and names on its command line.
 */
#pragma once

/* Memory that the lab shares. src/native/controls.rs has its twin. */
struct lab_controls {
	/* How far the guest's clock is behind the host's CLOCK_MONOTONIC. */
	long long frozen_ns;
	/* When the lab is to reset the guest, on the guest's clock. Zero means never. */
	long long reset_at_ns;
	long long disk_is_stalled;
};

extern struct lab_controls *lab_controls;

void *lab_map(int fd, unsigned long bytes);
int lab_is_readable(int fd);
int lab_write_all(int fd, const void *bytes, int length);
void lab_power_off(void);
