# SPDX-License-Identifier: GPL-2.0-only
obj-m := hidra.o
hidra-y := kmod/module.o kmod/sys/glue.o
