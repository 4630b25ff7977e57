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
	// Entries that fail are sent again after firstBackoff, doubling, up to maxResends
	// times. The SDK's retryer does not do this, since such a response is a success.
	// Its back-off will not do either: that starts at a second, and its jitter cannot
	// be seeded for the simulator.
	firstBackoff = 50 * time.Millisecond
	maxResends   = 4
)

// entryID is an entry's index among all that are passed to inBatches.
func entryID(i int) *string { return aws.String(strconv.Itoa(i)) }

// A sendFunc makes one batch request, and returns the entries that SQS says failed.
type sendFunc[E any] = func(batch []E) ([]types.BatchResultErrorEntry, error)

// inBatches sends entries in concurrent batches that SQS accepts. If their size
// matters, sizes has the bytes of each entry.
func inBatches[E any](ctx context.Context, entries []E, sizes []int, send sendFunc[E]) error {
	batches := split(entries, sizes)
	return parallel.Each(len(batches), func(i int) error {
		return sendBatch(ctx, entries, batches[i], send)
	})
}

// split cuts entries into batches of at most maxEntries and maxBytes.
func split[E any](entries []E, sizes []int) [][]E {
	var batches [][]E
	start := 0
	bytes := 0
	for i := range entries {
		if sizes != nil {
			bytes += sizes[i]
		}
		next := i + 1
		ends := next == len(entries) || next-start == maxEntries
		if ends || (sizes != nil && bytes+sizes[next] > maxBytes) {
			batches = append(batches, entries[start:next])
			start = next
			bytes = 0
		}
	}
	return batches
}

// sendBatch sends one batch out of entries. A batch can fail in part under HTTP 200,
// and that part is sent again.
func sendBatch[E any](ctx context.Context, entries, batch []E, send sendFunc[E]) error {
	for resends := 0; ; resends++ {
		failures, err := send(batch)
		if len(failures) == 0 {
			return err
		}

		batch = nil
		for _, failure := range failures {
			index, err := strconv.Atoi(aws.ToString(failure.Id))
			known := err == nil && index >= 0 && index < len(entries)
			if !known || failure.SenderFault || resends == maxResends {
				return fmt.Errorf("%s: %s", aws.ToString(failure.Code), aws.ToString(failure.Message))
			}
			batch = append(batch, entries[index])
		}

		select {
		case <-time.After(firstBackoff << resends):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
