package sqsqueue

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/internal/parallel"
)

const (
	maxEntries = 10
	// maxBytes bounds a message, and also a batch.
	maxBytes = 1 << 20
	// Entries that fail are sent again after firstBackoff, doubling, up to maxResends times.
	firstBackoff = 50 * time.Millisecond
	maxResends   = 4
)

// entryID is an entry's index among all that are passed to inBatches.
func entryID(i int) *string { return aws.String(strconv.Itoa(i)) }

// inBatches sends entries, of the given sizes if any, in batches that SQS takes.
// A batch can fail in part under HTTP 200; that part is sent again.
func inBatches[E any](ctx context.Context, entries []E, sizes []int, send func([]E) ([]types.BatchResultErrorEntry, error)) error {
	var batches [][]E
	for i, start, bytes := 0, 0, 0; i < len(entries); i++ {
		if sizes != nil {
			bytes += sizes[i]
		}
		next := i + 1
		if next == len(entries) || next-start == maxEntries || (sizes != nil && bytes+sizes[next] > maxBytes) {
			batches = append(batches, entries[start:next])
			start = next
			bytes = 0
		}
	}
	return parallel.Each(len(batches), func(i int) error {
		for batch, resends := batches[i], 0; ; resends++ {
			failures, err := send(batch)
			if len(failures) == 0 {
				return err
			}
			batch = nil
			for _, f := range failures {
				index, err := strconv.Atoi(aws.ToString(f.Id))
				if err != nil || index < 0 || index >= len(entries) || f.SenderFault || resends == maxResends {
					return fmt.Errorf("%s: %s", aws.ToString(f.Code), aws.ToString(f.Message))
				}
				batch = append(batch, entries[index])
			}
			select {
			case <-time.After(firstBackoff << resends):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
}
