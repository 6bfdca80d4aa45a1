//! The statements of one commit, made before any of them is sent.

use std::collections::BTreeMap;

use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, EntityTrait, IdenStatic,
    IntoActiveModel, Iterable, ModelTrait, PrimaryKeyToColumn, QueryFilter, QueryTrait, Statement,
    Value, sea_query::OnConflict,
};

use crate::ROWS_PER_STATEMENT;

type ColumnOf<M> = <<M as ModelTrait>::Entity as EntityTrait>::Column;

/// A model that can be written as it is.
pub trait Row:
    ModelTrait<Entity: EntityTrait<Model = Self>>
    + IntoActiveModel<<Self::Entity as EntityTrait>::ActiveModel>
{
}

impl<M> Row for M where
    M: ModelTrait<Entity: EntityTrait<Model = M>>
        + IntoActiveModel<<M::Entity as EntityTrait>::ActiveModel>
{
}

/// The SQL statements of one commit.
pub struct Writes {
    backend: DbBackend,
    pub(crate) statements: Vec<Statement>,
}

impl Writes {
    pub(crate) fn new(backend: DbBackend) -> Self {
        Self { backend, statements: Vec::new() }
    }

    pub(crate) async fn run(self, transaction: &DatabaseTransaction) -> Result<(), DbErr> {
        for statement in self.statements {
            transaction.execute_raw(statement).await?;
        }
        Ok(())
    }

    pub fn add(&mut self, query: impl QueryTrait) {
        self.statements.push(query.build(self.backend));
    }

    /// For what the query builder cannot say. Each `?` in it stands for the next value.
    pub fn add_sql(&mut self, sql: &str, values: impl IntoIterator<Item = Value>) {
        let numbered =
            (0..).zip(sql.split('?')).map(|(number, part)| match (number, self.backend) {
                (0, _) => part.into(),
                (_, DbBackend::Postgres) => format!("${number}{part}"),
                _ => format!("?{part}"),
            });
        self.statements.push(Statement::from_sql_and_values(
            self.backend,
            numbered.collect::<String>(),
            values,
        ));
    }

    /// A row with a primary key that is taken fails the commit.
    pub fn insert<M: Row>(&mut self, rows: Vec<M>) {
        self.insert_or(rows, None);
    }

    /// Inserts rows, or replaces those that have the same primary key. The `fixed` columns never
    /// change, and leaving them out spares their indexes a write.
    pub fn upsert<M: Row>(&mut self, rows: Vec<M>, fixed: &[ColumnOf<M>]) {
        if rows.is_empty() {
            return;
        }
        let key = || <M::Entity as EntityTrait>::PrimaryKey::iter().map(|key| key.into_column());
        let changing = ColumnOf::<M>::iter().filter(|column| {
            key().chain(fixed.iter().copied()).all(|kept| kept.as_str() != column.as_str())
        });
        self.insert_or(rows, Some(OnConflict::columns(key()).update_columns(changing).to_owned()));
    }

    fn insert_or<M: Row>(&mut self, rows: Vec<M>, on_conflict: Option<OnConflict>) {
        let mut rows = rows.into_iter().map(M::into_active_model).peekable();
        while rows.peek().is_some() {
            let insert = M::Entity::insert_many(rows.by_ref().take(ROWS_PER_STATEMENT));
            self.add(
                on_conflict.iter().cloned().fold(insert, |insert, rule| insert.on_conflict(rule)),
            );
        }
    }

    /// Deletes the rows with these primary keys.
    pub fn delete<E: EntityTrait>(&mut self, keys: &[impl Clone + Into<Value>]) {
        for keys in keys.chunks(ROWS_PER_STATEMENT) {
            let is_named =
                E::PrimaryKey::iter().map(|key| key.into_column().is_in(keys.iter().cloned()));
            self.add(is_named.fold(E::delete_many(), QueryFilter::filter));
        }
    }

    /// Makes a table whose primary key is text agree with `changes`, in which `None` deletes.
    pub fn mirror<K: ToString, R, M: Row>(
        &mut self,
        changes: &BTreeMap<K, Option<R>>,
        row: fn(&K, &R) -> Result<M, DbErr>,
    ) -> Result<(), DbErr> {
        let (mut kept, mut gone) = (Vec::new(), Vec::new());
        for (key, record) in changes {
            match record {
                Some(record) => kept.push(row(key, record)?),
                None => gone.push(key.to_string()),
            }
        }
        self.delete::<M::Entity>(&gone);
        self.upsert(kept, &[]);
        Ok(())
    }
}
