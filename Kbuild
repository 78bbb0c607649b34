# SPDX-License-Identifier: GPL-2.0-only
obj-m := hidra.o examples/module/
hidra-y := kmod/module.o kmod/sys/frames.o kmod/sys/gcm.o kmod/sys/glue.o
ccflags-y := -I$(src)/include
