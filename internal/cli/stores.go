package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/dynamogate"
	"github.com/sluice/sluice/internal/gate/redisgate"
	"github.com/sluice/sluice/internal/gate/tiergate"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/kv/dynamokv"
)

const (
	// awsTimeout outlasts SQS's longest poll.
	awsTimeout = 30 * time.Second
	// greetingTimeout bounds the first look at a store. One that is down is waited
	// for later, like any outage.
	greetingTimeout = 3 * time.Second
)

var tableName = regexp.MustCompile(`^[A-Za-z0-9_.-]{3,255}$`)

// loadAWS reads the user's AWS settings, as the AWS CLI would.
func loadAWS(ctx context.Context) (aws.Config, error) {
	c, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(awsTimeout)))
	if err == nil && c.Region == "" {
		err = errors.New("no AWS region is set: set AWS_REGION, or a region in your AWS profile")
	}
	return c, err
}

// sharedStores is what the --store flags name. Its stores are nil if there is none.
type sharedStores struct {
	gates gate.Store
	notes kv.Store
	close func() error
}

func openStores(ctx context.Context, urls []string, log *slog.Logger) (sharedStores, error) {
	var table, redisURL string
	for _, url := range urls {
		scheme, rest, _ := strings.Cut(url, "://")
		scheme = strings.ToLower(scheme)
		switch {
		case scheme == "dynamodb" && table == "":
			table = strings.TrimSuffix(rest, "/")
			if !tableName.MatchString(table) {
				return sharedStores{}, fmt.Errorf("--store %s: %q is not a table's name", url, table)
			}
		case rest != "" && (strings.HasPrefix(scheme, "redis") || strings.HasPrefix(scheme, "valkey")) && redisURL == "":
			redisURL = url
		default: // the URL is not repeated, since it may hold a password
			return sharedStores{}, errors.New("--store takes dynamodb://TABLE or redis://HOST:PORT, and at most one of each")
		}
	}
	s := sharedStores{close: func() error { return nil }}
	if table != "" {
		client, err := openTable(ctx, table)
		if err != nil {
			return s, fmt.Errorf("--store dynamodb://%s: %w", table, err)
		}
		s.gates = dynamogate.New(client, table)
		s.notes = dynamokv.New(client, table)
	}
	if redisURL == "" {
		return s, nil
	}
	front, err := openRedis(ctx, redisURL, table != "", log)
	if err != nil {
		return s, fmt.Errorf("--store: %w", err)
	}
	if s.gates == nil {
		s.gates = front
		s.close = front.Close
		return s, nil
	}
	tiers := tiergate.New(front, s.gates)
	s.gates = tiers
	s.close = func() error { return errors.Join(tiers.Close(), front.Close()) }
	return s, nil
}

func openTable(ctx context.Context, name string) (*dynamodb.Client, error) {
	c, err := loadAWS(ctx)
	if err != nil {
		return nil, err
	}
	client := dynamodb.NewFromConfig(c)
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	_, err = client.DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: &name}, func(o *dynamodb.Options) { o.RetryMaxAttempts = 1 })
	if _, missing := errors.AsType[*types.ResourceNotFoundException](err); missing {
		return nil, fmt.Errorf("there is no such table in %s: name a deployed stack's table, or make one on an emulator with 'sluice local up'", c.Region)
	}
	return client, nil
}

func openRedis(ctx context.Context, url string, tiered bool, log *slog.Logger) (*redisgate.Store, error) {
	store, err := redisgate.Open(url)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	inspect := store.WarningAsOnlyStore
	if tiered {
		inspect = store.Warning
	}
	if warning, err := inspect(ctx); err != nil {
		log.Warn("the store cannot be reached yet", "error", err)
	} else if warning != "" {
		log.Warn(warning)
	}
	return store, nil
}
