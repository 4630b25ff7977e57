package dynamogate

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/table"
)

// maxNames bounds a listing, since a function must read every item in it before
// its time is up.
const maxNames = 5000

// addToIndex makes the write enter the item in the table's index, if its key is one
// that [Store.Names] may be asked for. The index is written once in an item's life.
func (w *write) addToIndex(key string) {
	family, _, found := strings.Cut(key, "/")
	if !found || !strings.HasPrefix(family, "key:") {
		return
	}
	if w.from == nil || w.from.indexed {
		return
	}
	// The sort key is there only so that DynamoDB can split a busy partition of the
	// index. Any short text that varies will do.
	spread := crc32.ChecksumIEEE([]byte(key)) % (36 * 36)
	w.Set(w.Path(table.WakeShard), table.S(family+"/"))
	w.Set(w.Path(table.WakeAt), table.S(strconv.FormatUint(uint64(spread), 36)))
}

// Names implements [gate.Lister]. It misses an item that was made just now, and one
// that has been written only by a version of Sluice that did not index gates.
func (s *Store) Names(ctx context.Context, prefix string) ([]string, error) {
	pages := dynamodb.NewQueryPaginator(s.client, &dynamodb.QueryInput{
		TableName:                 &s.table.Name,
		IndexName:                 aws.String(table.WakeIndex),
		KeyConditionExpression:    aws.String(table.WakeShard + " = :prefix"),
		ExpressionAttributeValues: table.Item{":prefix": table.S(prefix)},
	})
	var names []string
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, s.listingError(err)
		}
		for _, entry := range page.Items {
			partition := table.Text(entry[table.PartitionKey])
			names = append(names, strings.TrimPrefix(partition, partitionPrefix))
		}
		if len(names) > maxNames {
			return nil, fmt.Errorf("%w: there are more than %d", gate.ErrUnlisted, maxNames)
		}
	}
	return names, nil
}

func (s *Store) listingError(err error) error {
	err = classify(s.table.Wrap(err))
	if errors.Is(err, gate.ErrPermanent) {
		return fmt.Errorf("%w: %w", gate.ErrUnlisted, err) // no index, or no right to query it
	}
	return err
}
