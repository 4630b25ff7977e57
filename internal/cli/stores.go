package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/dynamogate"
	"github.com/sluice/sluice/internal/gate/redisgate"
	"github.com/sluice/sluice/internal/gate/tiergate"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/kv/dynamokv"
)

// storeCheckTimeout bounds the check of a store at the start. A store that is down
// is waited for later, as in any outage.
const storeCheckTimeout = 3 * time.Second

var validTableName = regexp.MustCompile(`^[A-Za-z0-9_.-]{3,255}$`)

// sharedStores are the stores that the --store flags name.
type sharedStores struct {
	// gates is nil if no store is named, and values if no DynamoDB table is.
	gates  gate.Store
	values kv.Store
	close  func() error
}

func openSharedStores(ctx context.Context, urls []string, log *slog.Logger) (sharedStores, error) {
	table, redisURL, err := parseStoreURLs(urls)
	if err != nil {
		return sharedStores{}, err
	}

	stores := sharedStores{close: func() error { return nil }}
	if table != "" {
		client, err := openTable(ctx, table)
		if err != nil {
			return sharedStores{}, fmt.Errorf("--store dynamodb://%s: %w", table, err)
		}
		stores.gates = dynamogate.New(client, table)
		stores.values = dynamokv.New(client, table)
	}
	if redisURL == "" {
		return stores, nil
	}

	tiered := table != ""
	redis, err := openRedis(ctx, redisURL, tiered, log)
	if err != nil {
		return sharedStores{}, fmt.Errorf("--store: %w", err)
	}
	if tiered {
		tiers := tiergate.New(redis, stores.gates)
		stores.gates = tiers
		stores.close = func() error { return errors.Join(tiers.Close(), redis.Close()) }
	} else {
		stores.gates = redis
		stores.close = redis.Close
	}
	return stores, nil
}

// parseStoreURLs reads the --store flags. Either result may be empty.
func parseStoreURLs(urls []string) (table, redisURL string, err error) {
	for _, url := range urls {
		scheme, rest, _ := strings.Cut(url, "://")
		scheme = strings.ToLower(scheme)
		isRedis := strings.HasPrefix(scheme, "redis") || strings.HasPrefix(scheme, "valkey")
		switch {
		case scheme == "dynamodb" && table == "":
			table = strings.TrimSuffix(rest, "/")
			if !validTableName.MatchString(table) {
				return "", "", fmt.Errorf("--store %s: %q is not a table's name", url, table)
			}
		case isRedis && rest != "" && redisURL == "":
			redisURL = url
		default:
			// The URL is not repeated, since it may contain a password.
			return "", "", errors.New("--store takes dynamodb://TABLE or redis://HOST:PORT, and at most one of each")
		}
	}
	return table, redisURL, nil
}

// openTable fails if the table is known not to exist, but not if it cannot be reached.
func openTable(ctx context.Context, name string) (*dynamodb.Client, error) {
	awsConfig, err := loadAWS(ctx)
	if err != nil {
		return nil, err
	}
	client := dynamodb.NewFromConfig(awsConfig)

	ctx, cancel := context.WithTimeout(ctx, storeCheckTimeout)
	defer cancel()
	noRetries := func(o *dynamodb.Options) { o.RetryMaxAttempts = 1 }
	_, err = client.DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: &name}, noRetries)
	if _, missing := errors.AsType[*types.ResourceNotFoundException](err); missing {
		return nil, fmt.Errorf("there is no such table in %s: name a deployed stack's table, "+
			"or make one on an emulator with 'sluice local up'", awsConfig.Region)
	}
	return client, nil
}

// openRedis only warns of a server that cannot be reached or is badly set up. tiered
// says that there is a DynamoDB table behind it.
func openRedis(ctx context.Context, url string, tiered bool, log *slog.Logger) (*redisgate.Store, error) {
	store, err := redisgate.Open(url)
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeout(ctx, storeCheckTimeout)
	defer cancel()
	inspect := store.WarningAsOnlyStore
	if tiered {
		inspect = store.Warning
	}
	warning, err := inspect(ctx)
	if err != nil {
		log.Warn("the store cannot be reached yet", "error", err)
	} else if warning != "" {
		log.Warn(warning)
	}
	return store, nil
}
