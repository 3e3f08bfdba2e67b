package main

// pool holds a session or a connection for each call in flight.
type pool[T any] chan T

func (p pool[T]) fill(open func() (T, error)) error {
	for range cap(p) {
		member, err := open()
		if err != nil {
			return err
		}
		p <- member
	}
	return nil
}

// retrying lends a member to the body, and runs it again for as long as its error is one to retry.
func (p pool[T]) retrying(isRetried func(error) bool, body func(T) error) error {
	member := <-p
	defer func() { p <- member }()
	for {
		if err := body(member); !isRetried(err) {
			return err
		}
	}
}
