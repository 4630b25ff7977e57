// Package dynamostore keeps limits in DynamoDB. A decision is one conditional
// UpdateItem, however many limits the key has.
package dynamostore

import (
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/sluice/sluice/internal/gate/dynamogate"
	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/limiter"
)

// New returns a store on a table whose partition key is the string "pk", whose
// sort key is the string "sk", and whose time to live is the attribute "ttl". The
// table of a Sluice stack will do. The client needs dynamodb:UpdateItem and
// dynamodb:GetItem. Decisions are dated by the caller's clock, so give
// [limiter.Config.Margin] room for the difference between your machines.
func New(client *dynamodb.Client, table string) *limiter.Store {
	return (*limiter.Store)(gateclient.NewStore(dynamogate.New(client, table), nil))
}
