package main

import (
	"cmp"
	"errors"
	"fmt"

	bolt "go.etcd.io/bbolt"
)

// The database's buckets. Each run has its own of the last two.
const (
	contacts = "contacts"  // rows, by the contact's id
	invoices = "invoices"  // rows, by the contact's id
	pending  = "pending/"  // the jobs whose results are not stored yet
	finished = "finished/" // the others: each with its failure, or ok

	ok = "ok"
)

// store records the outcome of the job with an id, unless it has before.
func store(tx *bolt.Tx, run, id string, o outcome) error {
	waiting, err := tx.CreateBucketIfNotExists([]byte(pending + run))
	if err != nil {
		return err
	}
	done, err := tx.CreateBucketIfNotExists([]byte(finished + run))
	if err != nil {
		return err
	}
	if done.Get([]byte(id)) != nil {
		return nil
	}

	var errs []error
	for key, row := range o.rows {
		rows, err := tx.CreateBucketIfNotExists([]byte(o.bucket))
		if err != nil {
			return err
		}
		errs = append(errs, rows.Put([]byte(key), row))
	}
	for _, s := range o.next {
		// After a crash, a step's result can be stored before the one that led to it.
		next := []byte(s.job().ID)
		if done.Get(next) == nil {
			errs = append(errs, waiting.Put(next, nil))
		}
	}
	if id != "" {
		errs = append(errs, waiting.Delete([]byte(id)))
		errs = append(errs, done.Put([]byte(id), []byte(cmp.Or(o.failure, ok))))
	}
	return errors.Join(errs...)
}

// status reports whether a run has nothing left to wait for and, if so, its failures.
func status(db *bolt.DB, run string) (over bool, failures []error, err error) {
	err = db.View(func(tx *bolt.Tx) error {
		first, _ := tx.Bucket([]byte(pending + run)).Cursor().First()
		over = first == nil
		if !over {
			return nil
		}
		return tx.Bucket([]byte(finished + run)).ForEach(func(id, failure []byte) error {
			if string(failure) != ok {
				failures = append(failures, fmt.Errorf("%s: %s", id, failure))
			}
			return nil
		})
	})
	return over, failures, err
}
