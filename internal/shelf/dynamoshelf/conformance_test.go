package dynamoshelf_test

import (
	"testing"

	"github.com/sluice/sluice/internal/shelf"
	"github.com/sluice/sluice/internal/shelf/dynamoshelf"
	"github.com/sluice/sluice/internal/shelf/shelftest"
	"github.com/sluice/sluice/internal/sim/dynamomodel"
	"github.com/sluice/sluice/internal/sim/fault"
	"github.com/sluice/sluice/internal/table"
)

func TestConforms(t *testing.T) {
	shelftest.Run(t, func(t *testing.T) shelf.Shelf {
		world := fault.NewWorld(fault.Config{Seed: 1})
		model := dynamomodel.New(world, dynamomodel.Config{
			Name: "sluice", Index: dynamomodel.Index{Name: table.WakeIndex, PartitionKey: table.WakeShard, SortKey: table.WakeAt},
		})
		t.Cleanup(func() {
			if invalid := model.Invalid(); len(invalid) > 0 {
				t.Errorf("invalid requests: %v", invalid)
			}
		})
		return dynamoshelf.New(model.Client(world.Steady("test")), "sluice")
	})
}
