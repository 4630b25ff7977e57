package sqsmodel

import (
	"errors"
	"regexp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/sluice/sluice/internal/testkit/fault"
)

const maxEntryIDBytes = 80

var entryID = regexp.MustCompile(`^[\w-]+$`)

// checkBatch finds the mistakes that fail a batch as a whole.
func checkBatch(ids []string) error {
	switch {
	case len(ids) == 0:
		return &types.EmptyBatchRequest{Message: new("the batch has no entries")}
	case len(ids) > maxBatchEntries:
		return &types.TooManyEntriesInBatchRequest{Message: new("the batch has more than 10 entries")}
	}
	for i, id := range ids {
		if len(id) > maxEntryIDBytes || !entryID.MatchString(id) {
			return &types.InvalidBatchEntryId{
				Message: new("an id is not 1 to 80 letters, digits, hyphens and underscores: " + id),
			}
		}
		if slices.Contains(ids[:i], id) {
			return &types.BatchEntryIdsNotDistinct{Message: new("two entries have the id " + id)}
		}
	}
	return nil
}

// applyEntries applies the entries of a batch, each with its own dice, except those that
// an injected fault fails. It returns those that failed.
func (a *attempt) applyEntries(ids []string, apply func(i int) error) (failed []types.BatchResultErrorEntry) {
	batch := a.dice
	for i, id := range ids {
		a.dice = batch.WithInt(int64(i))
		err := endpoint.Internal
		if !a.client.process.Injects(fault.SQS, fault.PartialBatch, a.dice) {
			err = apply(i)
		}
		if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
			failed = append(failed, types.BatchResultErrorEntry{
				Id:          &id,
				Code:        new(apiErr.ErrorCode()),
				Message:     new(apiErr.ErrorMessage()),
				SenderFault: apiErr.ErrorFault() == smithy.FaultClient,
			})
		}
	}
	return failed
}
