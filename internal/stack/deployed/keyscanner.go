package deployed

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
	"github.com/sluice/sluice/internal/table"
)

const (
	// No index lists the gates, so the table is scanned for them. A scan reads at most
	// scanPages of 1 MB, which cost 128 read units each. There is at most one in scanEvery.
	scanPages = 8
	scanEvery = time.Minute
	// gatePrefix begins the partition key of a gate's item.
	gatePrefix = "gate#"
)

// A keyScanner finds the keys whose gates still hold something.
type keyScanner struct {
	client *dynamodb.Client
	table  string

	// The result of the last scan is kept for scanEvery.
	mu      sync.Mutex
	scanned time.Time
	keys    []schedule.Tenant
	partial bool
}

func (s *keyScanner) activeKeys(ctx context.Context) (keys []schedule.Tenant, partial bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.scanned) < scanEvery {
		return s.keys, s.partial, nil
	}

	pages := dynamodb.NewScanPaginator(s.client, &dynamodb.ScanInput{
		TableName:                 &s.table,
		ProjectionExpression:      aws.String("#key"),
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
			if tenant, ok := tenantOfGate(item); ok {
				keys = append(keys, tenant)
			}
		}
	}

	s.scanned = time.Now()
	s.keys = keys
	s.partial = pages.HasMorePages()
	return s.keys, s.partial, nil
}

// tenantOfGate returns the API and the key whose gate is stored in item.
func tenantOfGate(item table.Item) (tenant schedule.Tenant, ok bool) {
	name, ok := item[table.PartitionKey].(*types.AttributeValueMemberS)
	if !ok {
		return schedule.Tenant{}, false
	}
	api, key, ok := permit.OwnerOf(strings.TrimPrefix(name.Value, gatePrefix))
	return schedule.Tenant{API: api, Key: key}, ok
}
