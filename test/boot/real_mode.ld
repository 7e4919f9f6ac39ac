/* A whole disk, whose first sector loads the rest. */
OUTPUT_FORMAT(binary)
ENTRY(start)

SECTIONS {
    . = 0x7c00;
    .text : { *(.text) }
    /DISCARD/ : { *(.comment .note.*) }
}
