//go:build services

package e2e

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/dynamogate"
	"github.com/sluice/sluice/internal/testkit/gatetest"
	"github.com/sluice/sluice/internal/testkit/rig"
)

// This test is not parallel: it keeps moto, and so a core, busy.
func TestTheDynamoDBGateConformsOnMoto(t *testing.T) {
	s := rig.Deploy(t, rig.Options{})
	client := dynamodb.NewFromConfig(s.Config)
	gatetest.Run(t, func(*testing.T) gate.Store { return dynamogate.New(client, s.Outputs["TableName"]) })
}
