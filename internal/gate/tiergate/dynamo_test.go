package tiergate

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/dynamogate"
	"github.com/sluice/sluice/internal/gate/memgate"
	"github.com/sluice/sluice/internal/testkit/dynamomodel"
	"github.com/sluice/sluice/internal/testkit/fault"
)

// newDynamo returns a function that opens handles on a model of a new table.
func newDynamo() func() gate.Store {
	world := fault.NewWorld(fault.Config{Latency: 10 * time.Microsecond})
	client := dynamomodel.New(world, dynamomodel.Config{Name: "sluice"}).Client(world.StartReliable("worker"))
	return func() gate.Store { return dynamogate.New(client, "sluice") }
}

func TestMovingFromDynamoDBSpendsTheDayOnce(t *testing.T) {
	dynamo := newDynamo()
	front := memgate.New()
	old := dynamo()
	first := tiered(t, front, dynamo())
	second := tiered(t, front, dynamo())
	r := request(t, gate.Limit{Amount: 10_000, Period: time.Minute}, gate.Limit{Amount: 600, Period: day})
	granted := grants(t, old, r, 0, 20)
	for range 3 {
		granted += grants(t, first, r, 0, 90) + grants(t, old, r, 0, 5) + grants(t, second, r, 0, 60)
	}
	must(t, first.Close())
	must(t, second.Close())
	expect(t, "used", used(t, old, r, 0), granted)
	granted += grants(t, second, r, time.Minute, 200)
	expect(t, "grants", granted+grants(t, old, r, time.Minute, 5), 600)
}
