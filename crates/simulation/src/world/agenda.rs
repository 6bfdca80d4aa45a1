//! Runs tasks in an order that depends on nothing but what they do. Time passes only when all wait.
//!
//! Tokio's paused clock would need a feature that every build of the workspace then has, and it can
//! neither freeze nor kill a group of tasks.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

/// The life of a process. Its tasks stand still while it is frozen, and for good once it is over.
#[derive(Default)]
pub struct Life {
    is_over: Cell<bool>,
    pub frozen_until: Cell<Duration>,
    mourners: RefCell<Vec<Waker>>,
}

impl Life {
    pub fn is_over(&self) -> bool {
        self.is_over.get()
    }

    pub fn end(&self) {
        self.is_over.set(true);
        self.mourners.take().into_iter().for_each(Waker::wake);
    }

    pub async fn ended(&self) {
        poll_fn(|context| {
            if self.is_over() {
                return Poll::Ready(());
            }
            self.mourners.borrow_mut().push(context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}

/// What waits for one reader.
pub struct Inbox<T> {
    items: RefCell<Vec<T>>,
    reader: Cell<Option<Waker>>,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self { items: RefCell::default(), reader: Cell::default() }
    }
}

impl<T> Inbox<T> {
    pub fn put(&self, item: T) {
        self.items.borrow_mut().push(item);
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    pub fn take(&self) -> Vec<T> {
        self.items.take()
    }
}

struct Task {
    life: Rc<Life>,
    waker: Waker,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

struct Bell(usize, mpsc::Sender<usize>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.1.send(self.0);
    }
}

type Action = Box<dyn FnOnce()>;

/// The simulation's executor and its true clock.
pub struct Agenda {
    now: Cell<Duration>,
    /// By time, and then in the order in which they were added.
    due: RefCell<BTreeMap<(u64, u64), Action>>,
    added: Cell<u64>,
    tasks: RefCell<Vec<Option<Task>>>,
    woken: (mpsc::Sender<usize>, mpsc::Receiver<usize>),
}

impl Default for Agenda {
    fn default() -> Self {
        let (now, due, added, tasks) = Default::default();
        Self { now, due, added, tasks, woken: mpsc::channel() }
    }
}

impl Agenda {
    pub fn now(&self) -> Duration {
        self.now.get()
    }

    pub fn after(&self, span: Duration, action: impl FnOnce() + 'static) {
        let place = ((self.now() + span).as_nanos() as u64, self.added.get());
        self.added.set(place.1 + 1);
        self.due.borrow_mut().insert(place, Box::new(action));
    }

    pub fn spawn(&self, life: Rc<Life>, future: impl Future<Output = ()> + 'static) {
        let mut tasks = self.tasks.borrow_mut();
        let waker = Waker::from(Arc::new(Bell(tasks.len(), self.woken.0.clone())));
        waker.wake_by_ref();
        tasks.push(Some(Task { life, waker, future: Box::pin(future) }));
    }

    /// Waits until `inbox` has anything, and takes all of it. Gives nothing after `timeout`.
    pub async fn receive<T>(&self, inbox: &Inbox<T>, timeout: Option<Duration>) -> Vec<T> {
        let (deadline, mut alarm) = (timeout.map(|span| self.now() + span), timeout);
        poll_fn(|context| {
            let items = inbox.take();
            if !items.is_empty() || deadline.is_some_and(|at| at <= self.now()) {
                return Poll::Ready(items);
            }
            if let Some(span) = alarm.take() {
                let waker = context.waker().clone();
                self.after(span, move || waker.wake());
            }
            inbox.reader.set(Some(context.waker().clone()));
            Poll::Pending
        })
        .await
    }

    pub async fn sleep(&self, span: Duration) {
        self.receive(&Inbox::<()>::default(), Some(span)).await;
    }

    /// Lets one task run until it waits. Says whether there was anything left to do.
    pub fn step(&self) -> bool {
        loop {
            while let Ok(number) = self.woken.1.try_recv() {
                if self.poll(number) {
                    return true;
                }
            }
            let Some(((at, _), action)) = self.due.borrow_mut().pop_first() else { return false };
            self.now.set(Duration::from_nanos(at));
            action();
        }
    }

    /// Says whether the task ran.
    fn poll(&self, number: usize) -> bool {
        let task = self.tasks.borrow_mut()[number].take();
        let Some(mut task) = task.filter(|task| !task.life.is_over()) else { return false };
        let thaws_at = task.life.frozen_until.get();
        let runs = thaws_at <= self.now();
        if !runs {
            let waker = task.waker.clone();
            self.after(thaws_at - self.now(), move || waker.wake());
        } else if task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_ready() {
            return true;
        }
        self.tasks.borrow_mut()[number] = Some(task);
        runs
    }

    pub fn clear(&self) {
        drop((self.tasks.take(), self.due.take()));
    }
}
