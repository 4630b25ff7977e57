package dynamokv_test

import (
	"testing"

	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/kv/dynamokv"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/testkit/dynamomodel"
	"github.com/sluice/sluice/internal/testkit/fault"
	"github.com/sluice/sluice/internal/testkit/kvtest"
)

func TestConforms(t *testing.T) {
	kvtest.Run(t, func(t *testing.T) kv.Store {
		world := fault.NewWorld(fault.Config{Seed: 1})
		model := dynamomodel.New(world, dynamomodel.Config{
			Name: "sluice", Index: dynamomodel.Index{Name: table.WakeIndex, PartitionKey: table.WakeShard, SortKey: table.WakeAt},
		})
		t.Cleanup(func() {
			if invalid := model.Invalid(); len(invalid) > 0 {
				t.Errorf("invalid requests: %v", invalid)
			}
		})
		return dynamokv.New(model.Client(world.StartReliable("test")), "sluice")
	})
}
