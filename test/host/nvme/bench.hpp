// The driver on the model, alone or with a client in blksvc's place.
#pragma once

#include "drivers/nvme/driver.hpp"
#include "test/host/block/driver_bench.hpp"
#include "test/host/nvme/model.hpp"

namespace cairn::nvme_model {

using block::Operation;
using block::Status;

using Rig = DriverRig<nvme::Driver, Model>;
using Bench = DriverBench<Rig>;

}  // namespace cairn::nvme_model
