// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The PCI function of <cairn/trust.h>.
#pragma once

#include <cairn/trust.h>

/// These hold from `cairn_device_init` to `cairn_device_exit`.
extern const struct cairn_verdicts* cairn_verdicts;
extern struct cairn_channel* cairn_channel;
extern u32 cairn_socket_limit;

/// Finds the device and resets it. Says why if it fails.
int cairn_device_init(void);
void cairn_device_exit(void);

/// Runs a command that starts a page of the kernel's linear map. Does not sleep.
void cairn_device_command(struct cairn_command* command);

void cairn_device_signal(u32 signal);

/// Has netsvc's signals schedule the tasklet. With null, waits until none does any more.
struct tasklet_struct;
void cairn_device_listen(struct tasklet_struct* tasklet);
