// Package deployed reaches a deployed stack from outside. It finds the stack by its
// CloudFormation outputs, and works on its table and queues with the user's credentials.
package deployed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/lambda"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
	"github.com/sluice/sluice/internal/stack"
	"github.com/sluice/sluice/internal/table"
)

const (
	// No index lists the gates, so they are scanned for: at most scanPages of 1 MB,
	// which is 128 read units each, and at most once in scanEvery.
	scanPages = 8
	scanEvery = time.Minute
	// gatePrefix begins the partition key of a gate's item.
	gatePrefix = "gate#"

	valkeyCaveat = "This stack keeps its short limits, the APIs' pauses and the breakers in Valkey. They are neither shown nor reset without --valkey URL."
)

// Open finds the named stack. valkey is a URL of its Valkey server, or empty.
func Open(ctx context.Context, cloud aws.Config, name, valkey string) (o admin.Operator, disconnect func(), err error) {
	found, err := Find(ctx, cloud, name)
	if err != nil {
		return nil, nil, err
	}
	settings, err := stack.FromOutputs(name, found.Outputs)
	if err != nil {
		return nil, nil, err
	}
	c, err := deployedConfig(ctx, cloud, found.Outputs["ProducerFunctionName"])
	if err != nil {
		return nil, nil, fmt.Errorf("reading the sluice.yaml of the stack %q: %w", name, err)
	}
	settings.Valkey = valkey
	parts, err := settings.Open(ctx, cloud, c)
	if err != nil {
		return nil, nil, err
	}
	disconnect = func() { _ = parts.Close() } // it has drawn no quota to give back

	// An operator asks for no permit, so it never replaces a gate's limits. The
	// oldest stamp has it read them as the functions will: as stored, unless an
	// override is newer.
	parts.LimitsVersion = 1
	// Targets may name the functions' variables, so announcing is left to them.
	parts.Announcer = mute{}
	e, err := engine.New(parts.Options)
	if err != nil {
		disconnect()
		return nil, nil, err
	}
	options := admin.Options{Active: (&scanner{client: dynamodb.NewFromConfig(cloud), table: settings.Table}).active}
	if found.Outputs["UsesValkey"] == "true" && valkey == "" {
		options.Caveat = valkeyCaveat
	}
	return admin.New(e, options), disconnect, nil
}

type mute struct{}

func (mute) Announce(context.Context, []string, string, job.Result, string, string) error {
	return errors.ErrUnsupported
}

func deployedConfig(ctx context.Context, cloud aws.Config, producer string) (*config.Config, error) {
	out, err := lambda.NewFromConfig(cloud).Invoke(ctx, &lambda.InvokeInput{FunctionName: &producer, Payload: []byte(stack.ConfigRequest)})
	if err != nil {
		return nil, fmt.Errorf("%w\nthat needs lambda:InvokeFunction on %s", err, producer)
	}
	var answer stack.ConfigAnswer
	if out.FunctionError != nil || json.Unmarshal(out.Payload, &answer) != nil || answer.Config == "" {
		return nil, fmt.Errorf("%s answered %.200q; see its log", producer, out.Payload)
	}
	c, err := config.Parse(stack.ConfigFile, []byte(answer.Config))
	if err != nil {
		return nil, fmt.Errorf("%w\nis this command older than the stack?", err)
	}
	return c, nil
}

// A scanner finds the keys whose gates still hold something.
type scanner struct {
	client *dynamodb.Client
	table  string

	mu      sync.Mutex
	scanned time.Time
	keys    []schedule.Tenant
	partial bool
}

func (s *scanner) active(ctx context.Context) (keys []schedule.Tenant, partial bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.scanned) < scanEvery {
		return s.keys, s.partial, nil
	}
	pages := dynamodb.NewScanPaginator(s.client, &dynamodb.ScanInput{
		TableName: &s.table, ProjectionExpression: aws.String("#key"),
		FilterExpression:          aws.String("begins_with(#key, :gate) AND (attribute_not_exists(#ttl) OR #ttl > :now)"),
		ExpressionAttributeNames:  map[string]string{"#key": table.PartitionKey, "#ttl": table.TTL},
		ExpressionAttributeValues: table.Item{":gate": table.S(gatePrefix), ":now": table.N(time.Now().Unix())},
	})
	for read := 0; read < scanPages && pages.HasMorePages(); read++ {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, false, fmt.Errorf("looking for keys in the table %s: %w", s.table, err)
		}
		for _, item := range page.Items {
			if name, ok := item[table.PartitionKey].(*types.AttributeValueMemberS); ok {
				if api, key, ok := permit.OwnerOf(strings.TrimPrefix(name.Value, gatePrefix)); ok {
					keys = append(keys, schedule.Tenant{API: api, Key: key})
				}
			}
		}
	}
	s.scanned = time.Now()
	s.keys = keys
	s.partial = pages.HasMorePages()
	return s.keys, s.partial, nil
}
