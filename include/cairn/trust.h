// The device by which a guest with trusted programs reaches its VMM: it has processes measured
// there, and signals netsvc. This is C, so that cairn.ko can include it.
#pragma once

#include <cairn/sockets.h>

/// A PCI function. BAR 0 has the registers, as ports of 32 bits. Its one interrupt, by MSI-X, is a
/// signal from netsvc.
enum {
    CAIRN_PCI_VENDOR = 0x1af4,
    CAIRN_PCI_DEVICE = 0x10f0,
    CAIRN_MAGIC = 0x6e726143,
    CAIRN_VERSION = 2,  ///< Of this header and <cairn/sockets.h>. Later ones only add to them.
    CAIRN_MAX_PROCESSES = 1024,
    CAIRN_MAX_PATH = 256,
};

enum cairn_register {
    // To read. The two memories lie outside RAM and all BARs, and are cached like RAM.
    CAIRN_REGISTER_MAGIC = 0x00,
    CAIRN_REGISTER_VERSION = 0x04,
    CAIRN_REGISTER_SOCKETS = 0x08,   ///< How many the guest may have.
    CAIRN_REGISTER_CHANNEL = 0x0c,   ///< The page frame of the `cairn_channel`.
    CAIRN_REGISTER_VERDICTS = 0x10,  ///< That of the `cairn_verdicts`, which are read-only.

    // To write.
    CAIRN_REGISTER_SIGNAL = 0x14,   ///< A `cairn_urgency`, and a backlog.
    CAIRN_REGISTER_COMMAND = 0x18,  ///< Runs the `cairn_command` at the start of this page frame.
    CAIRN_REGISTER_RESET = 0x1c,    ///< Forgets all processes, and has netsvc forget all sockets.
};

enum cairn_urgency {
    CAIRN_NOW,   ///< Also passes on a signal that is being held back.
    CAIRN_SOON,  ///< May be held back for 100 µs, or until a vCPU halts, so that a batch forms.
};

/// The bits from here on may say how many streams last got something to read at once. If those are
/// many, CAIRN_SOON may be held back for up to 1 ms.
enum { CAIRN_BACKLOG_SHIFT = 8 };

/// Only the VMM writes these, and root when that has ended. The guest and netsvc read them.
struct cairn_verdicts {
    cairn_word life;  ///< Changes at each reset, and when the guest starts or ends.

    /// A process's number is never 0, and modulo CAIRN_MAX_PROCESSES it is the index here. While it
    /// is trusted, the lower half of the entry is its number, and the upper that of its program.
    uint64_t processes[CAIRN_MAX_PROCESSES];
};

enum cairn_verb {
    /// The file is a new process's executable. If it is a program's, this sets `process`.
    CAIRN_EXECUTE = 1,

    /// `process` maps the file as code. Its trust ends unless its program lists that file.
    CAIRN_MAP,

    CAIRN_FORK,      ///< Replaces `process` by a new one that has the same files.
    CAIRN_DISTRUST,  ///< Ends the trust of `process`, for a `cairn_reason`.
    CAIRN_EXIT,      ///< Frees the number of `process`, trusted or not.
};

enum cairn_reason {
    CAIRN_TRACED,
    CAIRN_WRITTEN_BY_OTHER,
    CAIRN_WRITABLE_CODE,
    CAIRN_ANONYMOUS_CODE,
    CAIRN_FILE_CHANGED,
    CAIRN_UNMEASURABLE,  ///< A file could not be read or pinned.
};

enum cairn_status {
    CAIRN_DONE,
    CAIRN_REFUSED,

    /// A listed file has this size, so the command is to be repeated with `frames`.
    CAIRN_WANTS_FRAMES,

    /// Part of the file is measured, and the command is to be repeated. Other commands may come in
    /// between.
    CAIRN_AGAIN,

    CAIRN_FULL,  ///< There is no room for another process or file.
    CAIRN_MALFORMED,
};

/// A file's frames are write-protected from when they are measured. A write by the guest or by one
/// of its devices still happens, but first ends the trust of all who have that file. Frames stay
/// measured after their last process, until they are written, so the next start hashes nothing.
struct cairn_command {
    uint32_t verb;
    uint32_t status;  ///< The VMM writes this, and `process`.
    uint32_t process;
    uint32_t reason;
    uint32_t pid;  ///< For the log.
    uint32_t zero;
    uint64_t file_size;

    /// 0, or the address of an array with the page frame of each of the file's pages, in 32 bits.
    /// The last page is zeroes from the file's end on.
    uint64_t frames;
    char path[CAIRN_MAX_PATH];  ///< For the log. Ends in a zero.
};

#ifdef __cplusplus
static_assert(sizeof(cairn_verdicts) == 8200 && sizeof(cairn_command) == 296);
#endif
