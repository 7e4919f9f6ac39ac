// The AHCI driver: serves one controller's SATA disks to blksvc.
#include "drivers/ahci/driver.hpp"
#include "lib/driver.hpp"

void cairn::component_main(Message*) {
    run_driver<ahci::Driver, block::Channel>();
}
