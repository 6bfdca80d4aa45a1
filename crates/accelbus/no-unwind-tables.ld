/* Leaves out the unwind tables. See build.rs. */
SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT AFTER .text;
