package dynamogate

import (
	"net/http/httptest"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/truora/minidyn/server"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gatetest"
	"github.com/sluice/sluice/internal/sim/dynamomodel"
	"github.com/sluice/sluice/internal/sim/fault"
	"github.com/sluice/sluice/internal/table"
)

func newModel(t *testing.T) (*fault.World, *dynamomodel.Table) {
	world := fault.NewWorld(fault.Config{Seed: 1, Latency: time.Nanosecond})
	model := dynamomodel.New(world, dynamomodel.Config{Name: "sluice"})
	t.Cleanup(func() {
		if invalid := model.Invalid(); len(invalid) > 0 {
			t.Errorf("invalid requests: %v", invalid)
		}
	})
	return world, model
}

func TestConformsOnTheModel(t *testing.T) {
	world, model := newModel(t)
	gatetest.Run(t, func(*testing.T) gate.Store { return New(model.Client(world.Steady("worker")), "sluice") })
}

func TestConformsOnMinidyn(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	srv := httptest.NewServer(server.NewServer())
	t.Cleanup(srv.Close)
	client := dynamodb.New(dynamodb.Options{
		Region: "us-east-1", BaseEndpoint: &srv.URL, Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider("dummy", "dummy", ""),
	})
	if _, err := client.CreateTable(t.Context(), table.Definition("sluice")); err != nil {
		t.Fatal(err)
	}
	// minidyn ignores the removal of a top-level attribute, which only Replace asks for.
	gatetest.Run(t, func(*testing.T) gate.Store { return New(client, "sluice") }, "ReplaceStoresAState")
}
